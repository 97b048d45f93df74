//! Serves the console's files, which are part of the binary and need no build step. They hold no data, and so need no log-in.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::server::state::ServerState;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("console/", $name)))),*] };
}

pub fn routes() -> Router<Arc<ServerState>> {
    let files = files![
        "index.html",
        "icon.svg",
        "style.css",
        "api.js",
        "chart.js",
        "dom.js",
        "editor.js",
        "live.js",
        "login.js",
        "main.js",
        "results.js",
        "rows.js",
        "shards.js",
        "sstables.js",
        "tables.js",
        "uplot/uPlot.iife.min.js",
        "uplot/uPlot.min.css"
    ];
    files.into_iter().fold(Router::new(), |routes, (name, text)| {
        let content_type = match name.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let path = if name == "index.html" { "/".into() } else { format!("/console/{name}") };
        routes.route(&path, get(async move || ([(CONTENT_TYPE, content_type)], text)))
    })
}
