//! The syntax tree of values, selectors, types and conditions.

use serde::{Deserialize, Serialize};

use super::Name;
use crate::types::DataType;

/// A value or a selector. Only selectors name columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expr {
    Null,
    Literal(Literal),
    Marker(Marker),
    Column(String),
    List(Vec<Expr>),
    /// A set. `{}` is parsed as this even where it means the empty map.
    Set(Vec<Expr>),
    /// A map, or the value of a user type, whose field names are parsed as `Column`s.
    Map(Vec<(Expr, Expr)>),
    /// A tuple. With one element it may also be plain parentheses, which only the types can tell.
    Tuple(Vec<Expr>),
    Call(Name, Vec<Expr>),
    CountRows,
    CellTime(CellTime, Box<Expr>),
    Cast(Box<Expr>, DataType),
    /// A type hint, as in `(int)?`.
    Hint(Type, Box<Expr>),
    Negate(Box<Expr>),
    Arithmetic(Box<Expr>, Arithmetic, Box<Expr>),
    Field(Box<Expr>, String),
    Element(Box<Expr>, Box<Expr>),
    Range(Box<Expr>, Option<Box<Expr>>, Option<Box<Expr>>),
    /// A comparison, IN or CONTAINS. `LIKE` is parsed as a call, and `NOT IN` as a `Not` around this.
    Compare(Box<Expr>, Operator, Box<Expr>),
    Between(Box<Expr>, Box<Expr>, Box<Expr>),
    IsNull(Box<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Case(Box<Case>),
    /// The call of an aggregate that has DISTINCT before its argument, or a FILTER after it.
    Narrowed {
        call: Box<Expr>,
        is_distinct: bool,
        filter: Option<Box<Expr>>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// In `CASE x WHEN 1 …`, the `x`. Without it, each WHEN has a condition.
    pub subject: Option<Expr>,
    /// What follows each WHEN and its THEN.
    pub branches: Vec<(Expr, Expr)>,
    pub otherwise: Option<Expr>,
}

impl Expr {
    pub fn children(&self) -> Vec<&Expr> {
        match self {
            Self::Null | Self::Literal(_) | Self::Marker(_) | Self::Column(_) | Self::CountRows => Vec::new(),
            Self::List(all)
            | Self::Set(all)
            | Self::Tuple(all)
            | Self::Call(_, all)
            | Self::And(all)
            | Self::Or(all) => all.iter().collect(),
            Self::Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).collect(),
            Self::CellTime(_, one)
            | Self::Cast(one, _)
            | Self::Hint(_, one)
            | Self::Negate(one)
            | Self::IsNull(one)
            | Self::Not(one)
            | Self::Field(one, _) => vec![one],
            Self::Arithmetic(left, _, right) | Self::Compare(left, _, right) | Self::Element(left, right) => {
                vec![left, right]
            }
            Self::Between(value, low, high) => vec![value, low, high],
            Self::Case(case) => {
                let branches = case.branches.iter().flat_map(|(when, then)| [when, then]);
                case.subject.iter().chain(branches).chain(&case.otherwise).collect()
            }
            Self::Narrowed { call, filter, .. } => {
                [call].into_iter().chain(filter).map(Box::as_ref).collect()
            }
            Self::Range(of, from, to) => [of].into_iter().chain(from).chain(to).map(Box::as_ref).collect(),
        }
    }

    /// The expression without any parentheses around it.
    pub fn unbracketed(&self) -> &Self {
        match self {
            Self::Tuple(only) if only.len() == 1 => only[0].unbracketed(),
            _ => self,
        }
    }

    /// Whether its value is the same for every row.
    pub fn is_constant(&self) -> bool {
        !matches!(self, Self::Column(_) | Self::CountRows)
            && self.children().into_iter().all(Self::is_constant)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Literal {
    pub kind: LiteralKind,
    /// The text as it was written, but a string is unquoted.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LiteralKind {
    String,
    Integer,
    Float,
    Boolean,
    Uuid,
    Blob,
    Duration,
}

/// A bind marker: `?` or `:name`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    /// Markers are numbered in the order of the text, named ones too.
    pub index: usize,
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CellTime {
    WriteTime,
    MaxWriteTime,
    Ttl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "%"][self as usize]
    }
}

/// A type as it is written, before user types are looked up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Type {
    Native(DataType),
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>, Box<Type>),
    Tuple(Vec<Type>),
    /// The type of the elements, and their number.
    Vector(Box<Type>, i32),
    Frozen(Box<Type>),
    User(Name),
}

/// A relation, or an AND (`All`) or OR (`Any`) of conditions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    Relation(Relation),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    /// Any other expression that is true or false.
    Other(Expr),
}

/// One test in a WHERE or IF clause. `BETWEEN` is parsed into two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relation {
    pub left: LeftHandSide,
    pub operator: Operator,
    /// The right-hand side. After `IN` it is a `List` or a `Marker`.
    pub value: Expr,
    pub is_from_between: bool,
}

/// What a relation tests: a column or a part of one, a tuple of columns, or `token(…)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LeftHandSide {
    Column(ColumnPart),
    Tuple(Vec<String>),
    Token(Vec<String>),
}

/// A column, or one element or field of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnPart {
    pub column: String,
    pub accessor: Accessor,
}

/// Which part of a column is meant: all of it, `column[key]` or `column.field`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Accessor {
    Whole,
    Element(Expr),
    Field(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    NotIn,
    Contains,
    ContainsKey,
}

impl Operator {
    /// Those that are one word or symbol, and take one value on either side.
    pub const BINARY: [Self; 7] = [
        Self::Equal,
        Self::NotEqual,
        Self::Less,
        Self::LessOrEqual,
        Self::Greater,
        Self::GreaterOrEqual,
        Self::Contains,
    ];

    pub fn symbol(self) -> &'static str {
        ["=", "!=", "<", "<=", ">", ">=", "IN", "NOT IN", "CONTAINS", "CONTAINS KEY"][self as usize]
    }
}
