//! The expression tree. Every node knows its Druid type.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::ArrayRef;
use ogham_types::time::Granularity;
use ogham_types::{Result, Type, Value};

use crate::{Arithmetic, Comparison, ValueSet};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    Column { index: usize, ty: Type },
    Literal { value: Value, ty: Type },
    Call { function: Function, args: Vec<Expr>, ty: Type },
}

/// The functions that the planner and the scan reason about. All others are kernels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    And,
    Or,
    Not,
    IsNull,
    /// Pairs of a condition and a result, then the result when none holds.
    Case,
    Cast,
    Compare(Comparison),
    In(Arc<ValueSet>),
    Arithmetic(Arithmetic),
    /// Evaluates the body for each value of the first argument, which is multi-value. The body's columns are the
    /// arguments. String results make a multi-value row; a boolean is true if it is for any value; any other
    /// result needs a row with one value.
    Each(Box<Expr>),
    Kernel(Kernel),
}

type Run = dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync;

/// A function with its constant arguments already compiled in.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) name: &'static str,
    /// What was compiled in, which tells two kernels of one name apart.
    pub(crate) settings: String,
    steps: Option<Granularity>,
    pub(crate) run: Arc<Run>,
}

impl Kernel {
    pub fn new(name: &'static str, run: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self { name, settings: String::new(), steps: None, run: Arc::new(run) }
    }

    pub fn with_settings(self, settings: String) -> Self {
        Self { settings, ..self }
    }

    /// Promises that the result depends only on which of these buckets the one argument lies in.
    pub fn with_steps(self, steps: Granularity) -> Self {
        Self { steps: Some(steps), ..self }
    }

    pub fn steps(&self) -> Option<&Granularity> {
        self.steps.as_ref()
    }

    pub fn call(self, args: Vec<Expr>, ty: Type) -> Expr {
        Expr::call(Function::Kernel(self), args, ty)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        (self.name, &self.settings) == (other.name, &other.settings)
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name, &self.settings).hash(state);
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.name, self.settings)
    }
}

impl Expr {
    pub const NULL: Self = Self::Literal { value: Value::Null, ty: Type::Null };
    pub const TRUE: Self = Self::Literal { value: Value::Boolean(true), ty: Type::Boolean };
    pub const FALSE: Self = Self::Literal { value: Value::Boolean(false), ty: Type::Boolean };

    pub fn column(index: usize, ty: Type) -> Self {
        Self::Column { index, ty }
    }

    pub fn literal(value: impl Into<Value>) -> Self {
        let value = value.into();
        Self::Literal { ty: value.ty(), value }
    }

    pub fn null(ty: Type) -> Self {
        Self::Literal { value: Value::Null, ty }
    }

    pub fn timestamp(instant: i64) -> Self {
        Self::Literal { value: Value::Long(instant), ty: Type::Timestamp }
    }

    /// A call of literals is worked out now. If that fails it is left, since a `CASE` may never reach it.
    pub fn call(function: Function, args: Vec<Self>, ty: Type) -> Self {
        let is_constant = args.iter().all(|arg| arg.as_literal().is_some());
        let call = Self::Call { function, args, ty };
        match is_constant.then(|| call.evaluate(&[], 1)) {
            Some(Ok(array)) => Self::Literal { value: Value::from_array(&array, 0), ty },
            _ => call,
        }
    }

    pub fn ty(&self) -> Type {
        let (Self::Column { ty, .. } | Self::Literal { ty, .. } | Self::Call { ty, .. }) = self;
        *ty
    }

    pub fn args(&self) -> &[Self] {
        if let Self::Call { args, .. } = self { args } else { &[] }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Self::Literal { value, .. } = self { Some(value) } else { None }
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Self::Column { index, .. } = self { Some(*index) } else { None }
    }

    /// For a column or a cast of one: the column. A scan reads either from each segment's own type.
    pub fn as_column_read(&self) -> Option<usize> {
        match self {
            Self::Call { function: Function::Cast, args, .. } => args[0].as_column(),
            _ => self.as_column(),
        }
    }

    /// Puts an expression in place of each column, taken with any cast directly over it.
    pub fn substitute_reads(&self, read: &mut impl FnMut(usize, &Self) -> Self) -> Self {
        self.rewrite(&mut |part| Ok(part.as_column_read().map(|index| read(index, part)))).expect("nothing here fails")
    }

    /// The parts of an `AND`, or the expression itself.
    pub fn conjuncts(&self) -> &[Self] {
        if let Self::Call { function: Function::And, args, .. } = self { args } else { std::slice::from_ref(self) }
    }

    pub fn for_each_column(&self, visit: &mut impl FnMut(usize)) {
        match self {
            Self::Column { index, .. } => visit(*index),
            _ => self.args().iter().for_each(|arg| arg.for_each_column(visit)),
        }
    }

    pub fn reads(&self, column: usize) -> bool {
        self.as_column() == Some(column) || self.args().iter().any(|arg| arg.reads(column))
    }

    /// The column that the expression reads, if it reads exactly one.
    pub fn only_column(&self) -> Option<usize> {
        let (mut first, mut has_others) = (None, false);
        self.for_each_column(&mut |index| has_others |= *first.get_or_insert(index) != index);
        first.filter(|_| !has_others)
    }

    pub fn is_constant(&self) -> bool {
        self.as_column().is_none() && self.args().iter().all(Self::is_constant)
    }

    /// The number of nodes.
    pub fn size(&self) -> usize {
        let body = if let Self::Call { function: Function::Each(body), .. } = self { body.size() } else { 0 };
        1 + body + self.args().iter().map(Self::size).sum::<usize>()
    }

    /// For `EXPLAIN`.
    pub fn describe(&self, column: &dyn Fn(usize) -> String) -> String {
        let (function, args, ty) = match self {
            Self::Column { index, .. } => return column(*index),
            Self::Literal { value, .. } => return value.to_json().to_string(),
            Self::Call { function, args, ty } => (function, args, ty),
        };
        let name = match function {
            Function::Cast => format!("As {ty}"),
            Function::Compare(comparison) => format!("{comparison:?}"),
            Function::Arithmetic(operator) => format!("{operator:?}"),
            Function::In(_) => "InList".into(),
            Function::Each(body) => format!("Each[{}]", body.describe(&|index| format!("${index}"))),
            Function::Kernel(kernel) => kernel.name.into(),
            other => format!("{other:?}"),
        };
        format!("{name}({})", args.iter().map(|arg| arg.describe(column)).collect::<Vec<_>>().join(", "))
    }

    /// Rebuilds the tree from the top. Where `replace` gives an expression, it stands for that whole subtree.
    pub fn rewrite(&self, replace: &mut impl FnMut(&Self) -> Result<Option<Self>>) -> Result<Self> {
        Ok(match (replace(self)?, self) {
            (Some(replacement), _) => replacement,
            (None, Self::Call { function, args, ty }) => {
                let args = args.iter().map(|arg| arg.rewrite(replace)).collect::<Result<_>>()?;
                Self::Call { function: function.clone(), args, ty: *ty }
            }
            (None, leaf) => leaf.clone(),
        })
    }

    /// Puts an expression in place of each column.
    pub fn substitute(&self, column: &mut impl FnMut(usize, Type) -> Self) -> Self {
        match self {
            Self::Column { index, ty } => column(*index, *ty),
            Self::Literal { .. } => self.clone(),
            Self::Call { function, args, ty } => Self::Call {
                function: function.clone(),
                args: args.iter().map(|arg| arg.substitute(column)).collect(),
                ty: *ty,
            },
        }
    }

    /// Renumbers the columns by their place in `used`, adding those that it lacks.
    pub fn gather_columns(&self, used: &mut Vec<usize>) -> Self {
        self.substitute(&mut |index, ty| Self::column(position_or_push(used, index), ty))
    }
}

/// Where `item` is in `items`, after adding it if need be.
pub fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
