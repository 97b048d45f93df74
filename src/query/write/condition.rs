//! The IF clause of a conditional write, and how each of its conditions tests a stored value.

use super::edit::element_key;
use crate::cql::ast::{self, Accessor, LeftHandSide, Operator};
use crate::error::Result;
use crate::query::expression::{Compiler, Datum, Scope, Term, contained_type};
use crate::query::function;
use crate::query::lookup::{column_index, field_position};
use crate::query::restriction::{Operands, operands};
use crate::schema::Column;
use crate::types::{self, DataType};

pub enum IfClause {
    /// IF EXISTS, or with false, IF NOT EXISTS.
    Exists(bool),
    Columns(Vec<ColumnCondition>),
}

/// One condition on a column or a part of it, such as `v > 1` or `m['k'] = ?`.
pub struct ColumnCondition {
    pub column: usize,
    part: TestedPart,
    operator: Operator,
    /// The values to compare with. There is exactly one, unless the operator is IN or NOT IN.
    operands: Operands,
    operand_type: DataType,
}

enum TestedPart {
    Whole,
    Element(Term),
    Field(usize),
}

impl IfClause {
    pub fn plan(compiler: &mut Compiler, if_clause: &ast::IfClause) -> Result<Option<Self>> {
        Ok(match if_clause {
            ast::IfClause::None => None,
            ast::IfClause::Exists => Some(Self::Exists(true)),
            ast::IfClause::NotExists => Some(Self::Exists(false)),
            ast::IfClause::Relations(all) => Some(Self::Columns(
                all.iter().map(|it| ColumnCondition::plan(compiler, it)).collect::<Result<_>>()?,
            )),
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        let tests = if let Self::Columns(tests) = self { &tests[..] } else { &[] };
        tests.iter().map(|test| test.column)
    }
}

impl ColumnCondition {
    fn plan(compiler: &mut Compiler, relation: &ast::Relation) -> Result<Self> {
        let LeftHandSide::Column(left) = &relation.left else {
            refuse!("IF takes only columns and their parts")
        };
        let (table, operator) = (compiler.table, relation.operator);
        let index = column_index(table, &left.column)?;
        let column @ Column { name, data_type, .. } = &table.columns[index];
        ensure!(!column.is_key(), "{name} is part of the primary key; name it in WHERE, not in IF");
        let (part, operand_type, label) = match (&left.accessor, data_type) {
            (Accessor::Whole, _) if operator == Operator::Contains => {
                (TestedPart::Whole, contained_type(name, &column.data_type, false)?, format!("value({name})"))
            }
            (Accessor::Whole, _) if operator == Operator::ContainsKey => {
                (TestedPart::Whole, contained_type(name, &column.data_type, true)?, format!("key({name})"))
            }
            (Accessor::Whole, _) => (TestedPart::Whole, data_type, name.clone()),
            (
                Accessor::Element(key),
                DataType::List { element: part, .. } | DataType::Map { value: part, .. },
            ) => (TestedPart::Element(element_key(compiler, key, index)?), &**part, format!("value({name})")),
            (Accessor::Field(field), DataType::User { definition, .. }) => {
                let position = field_position(definition, field)?;
                (TestedPart::Field(position), &definition.fields[position].1, format!("{name}.{field}"))
            }
            _ => refuse!("{name} is {data_type}, which has no such part"),
        };
        let orders = matches!(
            operator,
            Operator::Less | Operator::LessOrEqual | Operator::Greater | Operator::GreaterOrEqual
        );
        ensure!(
            !orders || !operand_type.contains(&|part| *part == DataType::Duration),
            "{label} holds a duration, and durations have no order"
        );
        let operands = match operator {
            Operator::In | Operator::NotIn => operands(compiler, &relation.value, operand_type, &label)?,
            _ => Operands::Each(vec![compiler.value(&relation.value, operand_type, &label)?]),
        };
        Ok(Self { column: index, part, operator, operands, operand_type: operand_type.clone() })
    }

    /// Whether the condition holds for `whole`, the stored value of the column.
    pub fn holds(&self, column: &Column, whole: Option<&[u8]>, scope: &Scope) -> Result<bool> {
        let value = match &self.part {
            TestedPart::Whole => whole,
            TestedPart::Field(position) => whole.and_then(|whole| types::fields(whole).nth(*position)?),
            TestedPart::Element(key) => {
                let key = key.evaluate(scope)?.required("an element's key or index")?;
                let is_list = matches!(column.data_type, DataType::List { .. });
                ensure!(
                    !is_list || whole.is_none() || types::integer(&key) >= Some(0),
                    "a list's index cannot be negative"
                );
                whole.and_then(|whole| function::element(&column.data_type, whole, &key))
            }
        };
        let mut any = false;
        for operand in self.operands.evaluate(scope)? {
            if operand != Datum::Unset || !matches!(self.operator, Operator::In | Operator::NotIn) {
                any |= self.compare(column, value, operand.nullable("a condition's value")?.as_deref())?;
            }
        }
        Ok(any != matches!(self.operator, Operator::NotEqual | Operator::NotIn))
    }

    /// Applies the operator to one operand. For `!=` and NOT IN it tests equality, and the caller negates the
    /// result.
    fn compare(&self, column: &Column, value: Option<&[u8]>, operand: Option<&[u8]>) -> Result<bool> {
        use Operator::*;
        let of = &self.operand_type;
        // A collection that is not frozen is null when it is empty.
        let is_multi_cell = matches!(self.part, TestedPart::Whole)
            && column.data_type.is_multi_cell()
            && !matches!(self.operator, Contains | ContainsKey);
        let operand = operand
            .filter(|operand| !(is_multi_cell && of.is_collection() && types::element_count(operand) == 0));
        let (value, operand) = match (self.operator, value, operand) {
            (_, Some(value), Some(operand)) => (value, operand),
            (Equal | NotEqual | In | NotIn, ..) => return Ok(value == operand),
            (_, _, None) => refuse!("only =, != and IN can compare {} with null", column.name),
            _ => return Ok(false),
        };
        let order = || of.compare(value, operand);
        Ok(match self.operator {
            Equal | NotEqual | In | NotIn => order().is_eq(),
            Less => order().is_lt(),
            LessOrEqual => order().is_le(),
            Greater => order().is_gt(),
            GreaterOrEqual => order().is_ge(),
            Contains | ContainsKey => {
                let is_map = matches!(column.data_type, DataType::Map { .. });
                let (first, step) = if is_map { (usize::from(self.operator == Contains), 2) } else { (0, 1) };
                types::elements(value)
                    .skip(first)
                    .step_by(step)
                    .flatten()
                    .any(|part| of.compare(part, operand).is_eq())
            }
        })
    }
}
