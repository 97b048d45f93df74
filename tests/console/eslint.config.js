import js from "@eslint/js";
import globals from "globals";

// ESLint is run from the top of the repository, so the paths start there.
export default [
  js.configs.recommended,
  { ignores: ["**/uplot/"] },
  { languageOptions: { globals: globals.browser } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
