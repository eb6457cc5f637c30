//! Druid's native expressions, bound to the same functions as SQL's. A truth value is a long.

mod syntax;

use ogham_functions::library::{self, Environment, json};
use ogham_functions::{Arithmetic, Comparison, Expr, Lambda, sketch};
use ogham_sketches::Recipe;
use ogham_types::{Error, Lookups, Result, SketchKind, Type};

use self::syntax::Syntax;

/// Gives the names that an element of an array brings into scope.
type Bindings<'a> = &'a dyn Fn(&Expr) -> Result<Vec<(String, Expr)>>;

/// Parameters stand in a lambda's body as columns, numbered from here.
const PARAMETERS: usize = 1 << 30;
const MAX_NODES: usize = 500_000;

/// The operators and functions that are bound here, and not by the library.
const OWN_NAMES: &str = "+ - * / % ! && || == != < <= > >= cast isnull notnull istrue isfalse nottrue notfalse notdistinctfrom \
    isdistinctfrom if case_searched case_simple like strpos map cartesian_map filter any all fold cartesian_fold subtract_months \
    hyper_unique hyper_unique_add hyper_unique_estimate hyper_unique_round_estimate bloom_filter bloom_filter_add";

/// Where the native name is not SQL's.
const SQL_NAMES: [(&str, &str); 25] = [
    ("^", "POWER"),
    ("pow", "POWER"),
    ("log", "LN"),
    ("max", "GREATEST"),
    ("min", "LEAST"),
    ("todegrees", "DEGREES"),
    ("toradians", "RADIANS"),
    ("format", "STRING_FORMAT"),
    ("trim", "BTRIM"),
    ("now", "CURRENT_TIMESTAMP"),
    ("timestamp_ceil", "TIME_CEIL"),
    ("timestamp_floor", "TIME_FLOOR"),
    ("timestamp_shift", "TIME_SHIFT"),
    ("timestamp_extract", "TIME_EXTRACT"),
    ("timestamp_parse", "TIME_PARSE"),
    ("timestamp_format", "TIME_FORMAT"),
    ("bitwiseand", "BITWISE_AND"),
    ("bitwiseor", "BITWISE_OR"),
    ("bitwisexor", "BITWISE_XOR"),
    ("bitwisecomplement", "BITWISE_COMPLEMENT"),
    ("bitwiseshiftleft", "BITWISE_SHIFT_LEFT"),
    ("bitwiseshiftright", "BITWISE_SHIFT_RIGHT"),
    ("bitwiseconvertdoubletolongbits", "BITWISE_CONVERT_DOUBLE_TO_LONG_BITS"),
    ("bitwiseconvertlongbitstodouble", "BITWISE_CONVERT_LONG_BITS_TO_DOUBLE"),
    ("mv_harmonize_nulls", "MV_TO_ARRAY"),
];

#[derive(Clone, Debug)]
pub struct Expression(Syntax);

struct Binder<'a> {
    column: &'a dyn Fn(&str) -> Expr,
    parameters: Vec<(String, Expr)>,
    environment: Environment,
    nodes_left: usize,
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self> {
        syntax::parse(text).map(Self)
    }

    /// The names of the columns that it reads.
    pub fn inputs(&self) -> Vec<String> {
        fn names(syntax: &Syntax) -> Vec<String> {
            match syntax {
                Syntax::Literal(_) => Vec::new(),
                Syntax::Name(name) => vec![name.clone()],
                Syntax::Call(_, args) => args.iter().flat_map(names).collect(),
                Syntax::Cast(inner, _) => names(inner),
                Syntax::Lambda(own, body) => names(body).into_iter().filter(|name| !own.contains(name)).collect(),
            }
        }
        names(&self.0)
    }

    /// As in Druid, a function of strings that is given an array column applies to each element.
    pub fn bind(&self, column: &dyn Fn(&str) -> Expr, lookups: &Lookups) -> Result<Expr> {
        let bind = |column: &dyn Fn(&str) -> Expr| {
            let environment = Environment::in_utc(lookups.clone());
            Binder { column, parameters: Vec::new(), environment, nodes_left: MAX_NODES }.value(&self.0)
        };
        bind(column).or_else(|error| bind(&|name| as_values(column(name))).map_err(|_| error))
    }

    /// Folds an array with this as the body. `names` gives what each name stands for, in terms of the element.
    pub(crate) fn fold(
        &self,
        array: Expr,
        names: Bindings,
        (accumulator, start): (&str, Expr),
        lookups: &Lookups,
    ) -> Result<Expr> {
        let element = Expr::column(PARAMETERS - 2, array.ty().element().expect("it is an array"));
        let (names, so_far) = (names(&element)?, |ty| Expr::column(PARAMETERS - 1, ty));
        let named =
            |name: &str| names.iter().find(|(known, _)| known == name).map_or(Expr::NULL, |(_, value)| value.clone());
        let body = |ty| self.bind(&|name| if name == accumulator { so_far(ty) } else { named(name) }, lookups);
        let ty = start.ty().unify(body(start.ty())?.ty()).unwrap_or(start.ty()).single();
        Ok(Lambda::new(&[element, so_far(ty)], &body(ty)?.cast(ty)?.over_values()?).fold(vec![array], start.cast(ty)?))
    }

    pub fn bind_test(&self, column: &dyn Fn(&str) -> Expr, lookups: &Lookups) -> Result<Expr> {
        truth(self.bind(column, lookups)?)
    }

    /// Refuses a function that does not exist, whatever the types of the columns may be.
    pub fn check_names(&self) -> Result<()> {
        fn check(syntax: &Syntax) -> Result<()> {
            match syntax {
                Syntax::Call(name, args) if OWN_NAMES.split_whitespace().any(|own| own == name) => {
                    args.iter().try_for_each(check)
                }
                Syntax::Call(name, args) => {
                    library::kind_of(sql_name(name)).and_then(|_| args.iter().try_for_each(check))
                }
                Syntax::Cast(inner, _) | Syntax::Lambda(_, inner) => check(inner),
                Syntax::Literal(_) | Syntax::Name(_) => Ok(()),
            }
        }
        check(&self.0)
    }
}

fn sql_name(name: &str) -> &str {
    SQL_NAMES.iter().find(|(native, _)| *native == name).map_or(name, |(_, sql)| sql)
}

/// An array as a multi-value string. Anything else stays as it is.
pub(crate) fn as_values(expr: Expr) -> Expr {
    if expr.ty().element().is_some() { expr.into_multi_value() } else { expr }
}

fn truth(value: Expr) -> Result<Expr> {
    match value.args() {
        [test] if test.ty() == Type::Boolean && test.clone().cast(Type::Long)? == value => Ok(test.clone()),
        _ => value.cast(Type::Boolean),
    }
}

impl Binder<'_> {
    fn value(&mut self, syntax: &Syntax) -> Result<Expr> {
        let too_large = || Error::limit(format!("the expression expands to over {MAX_NODES} parts"));
        self.nodes_left = self.nodes_left.checked_sub(1).ok_or_else(too_large)?;
        let bound = match syntax {
            Syntax::Literal(value) => Expr::literal(value.clone()),
            Syntax::Name(name) => match self.parameters.iter().rfind(|(known, _)| known == name) {
                Some((_, parameter)) => parameter.clone(),
                None => (self.column)(name),
            },
            Syntax::Cast(inner, ty) => self.value(inner)?.cast(*ty)?,
            Syntax::Call(name, args) if let [Syntax::Lambda(parameters, body), rest @ ..] = &args[..] => {
                self.apply(name, parameters, body, rest)?
            }
            Syntax::Call(name, args) => {
                let args = args.iter().map(|arg| self.value(arg)).collect::<Result<Vec<_>>>()?;
                self.call(name, args)?
            }
            Syntax::Lambda(..) => {
                return Err(Error::invalid(
                    "a lambda can only be the first argument of map, filter, fold and the like",
                ));
            }
        };
        match bound.ty() {
            _ if bound.size() > MAX_NODES => Err(too_large()),
            Type::Boolean => bound.cast(Type::Long),
            _ => Ok(bound),
        }
    }

    fn call(&self, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
        let text = |arg: &Expr| {
            let text = arg.as_literal().and_then(|value| value.as_str());
            text.map(str::to_owned)
                .ok_or_else(|| Error::invalid(format!("the last argument of {name} must be text in quotes")))
        };
        let plus = |expr: Expr, step: i64| expr.cast(Type::Long)?.arithmetic(Arithmetic::Add, Expr::literal(step));
        let sql = |name, args| library::call(name, args, &self.environment);
        let comparisons = [
            ("==", Comparison::Equal),
            ("<", Comparison::Less),
            ("<=", Comparison::LessOrEqual),
            (">", Comparison::Greater),
            (">=", Comparison::GreaterOrEqual),
        ];
        let operators =
            [Arithmetic::Add, Arithmetic::Subtract, Arithmetic::Multiply, Arithmetic::Divide, Arithmetic::Remainder];
        let [first, second] = [0, 1].map(|index| args.get(index).cloned().unwrap_or(Expr::NULL));
        let is_text = |arg: &Expr| arg.ty().is_string() || arg.ty() == Type::Null;
        match (name, args.len()) {
            ("-", 1) => first.arithmetic(Arithmetic::Multiply, Expr::literal(-1)),
            ("!", _) => Ok(truth(first)?.negated()),
            ("&&", _) => Ok(Expr::and([truth(first)?, truth(second)?])),
            ("||", _) => Ok(Expr::or([truth(first)?, truth(second)?])),
            ("+", _) if is_text(&first) && is_text(&second) => sql("CONCAT", args),
            ("!=", _) => Ok(first.equals(second)?.negated()),
            _ if let Some((_, comparison)) = comparisons.iter().find(|(symbol, _)| *symbol == name) => {
                first.compare(*comparison, second)
            }
            _ if let Some(operator) = operators.iter().find(|operator| operator.symbol() == name) => {
                first.arithmetic(*operator, second)
            }
            ("cast", 2) => first.cast(Type::named(&text(&second)?)?),
            ("isnull", 1) => Ok(first.is_null()),
            ("notnull", 1) => Ok(first.is_null().negated()),
            ("istrue" | "isfalse" | "nottrue" | "notfalse", 1) => {
                let holds = if name.ends_with("true") { truth(first)? } else { truth(first)?.negated() }.is_true();
                Ok(if name.starts_with("not") { holds.negated() } else { holds })
            }
            ("notdistinctfrom", 2) => first.is_same(second),
            ("isdistinctfrom", 2) => Ok(first.is_same(second)?.negated()),
            ("if", 3) | ("case_searched", 2..) | ("case_simple", 3..) => {
                let operand = (name == "case_simple").then(|| args.remove(0));
                let otherwise = if args.len() % 2 == 1 { args.remove(args.len() - 1) } else { Expr::NULL };
                let test = |value: Expr| {
                    operand.clone().map_or_else(|| truth(value.clone()), |operand| operand.equals(value.clone()))
                };
                Expr::case(
                    args.chunks(2).map(|pair| Ok((test(pair[0].clone())?, pair[1].clone()))).collect::<Result<_>>()?,
                    otherwise,
                )
            }
            ("like", 2 | 3) => library::like(first, second, args.get(2).map(text).transpose()?, true),
            // These two count from 0.
            ("substring", 3) => sql("SUBSTRING", vec![first, plus(second, 1)?, args.remove(2)]),
            ("strpos", 2 | 3) => {
                let start = args.get(2).map(|start| plus(start.clone(), 1)).transpose()?;
                plus(sql("POSITION", [second, first].into_iter().chain(start).collect())?, -1)
            }
            ("json_value", 3) => json::value_at(first, second, Type::named(&text(&args[2])?)?),
            // With no type given, a value keeps the one that it has.
            ("json_value", 2) => json::value_at(first, second, Type::Json),
            ("subtract_months", 3) => {
                let environment =
                    Environment { zone: ogham_types::time::Zone::parse(&text(&args[2])?)?, ..self.environment.clone() };
                library::call("TIMESTAMPDIFF", vec![Expr::literal("MONTH"), second, first], &environment)
            }
            ("hyper_unique", 0) => Ok(sketch::empty(&Recipe::of(SketchKind::HyperUnique))),
            ("hyper_unique_add", 2) => sketch::with_value(SketchKind::HyperUnique, first, second),
            ("hyper_unique_estimate" | "hyper_unique_round_estimate", 1) => {
                first.into_sketch(SketchKind::HyperUnique)?.estimate(name.contains("round"))
            }
            ("bloom_filter", 1) => {
                let entries = first.as_literal().and_then(|entries| entries.as_long()).unwrap_or(0);
                Ok(sketch::empty(&Recipe::of(SketchKind::Bloom).with_size(Some(entries))?))
            }
            ("bloom_filter_add", 2) => sketch::with_value(SketchKind::Bloom, first, second),
            _ => sql(sql_name(name), args),
        }
    }

    fn apply(&mut self, name: &str, names: &[String], body: &Syntax, args: &[Syntax]) -> Result<Expr> {
        let mut arrays = args.iter().map(|arg| self.value(arg)).collect::<Result<Vec<_>>>()?;
        let start = arrays.pop_if(|_| name.ends_with("fold"));
        let arrays = arrays.into_iter().map(Expr::into_array).collect::<Result<Vec<_>>>()?;
        let mut types: Vec<Type> =
            arrays.iter().filter_map(|array| array.ty().element()).chain(start.as_ref().map(Expr::ty)).collect();
        let count = types.len();
        if arrays.is_empty()
            || (arrays.len() > 1 && !name.starts_with("cartesian_"))
            || !(names.is_empty() || names.len() == count)
        {
            return Err(Error::invalid(format!(
                "the lambda of {name} must have a parameter for each argument after it"
            )));
        }
        let mut bind = |types: &[Type]| {
            let outer = self.parameters.len();
            let parameters: Vec<Expr> =
                (PARAMETERS + outer..).zip(types).map(|(index, &ty)| Expr::column(index, ty)).collect();
            self.parameters.extend(names.iter().cloned().zip(parameters.clone()));
            let body = self.value(body);
            self.parameters.truncate(outer);
            body.map(|body| (parameters, body))
        };
        let (parameters, body) = bind(&types)?;
        let lambda = |body: Expr| Ok::<_, Error>(Lambda::new(&parameters, &body.over_values()?));
        match (name, start) {
            ("map" | "cartesian_map", _) => Ok(lambda(body)?.map(arrays)),
            ("filter", _) => Ok(lambda(truth(body)?)?.filter(arrays[0].clone())),
            ("any" | "all", _) => {
                let results = lambda(truth(body)?.is_true())?.map(arrays);
                let has =
                    library::call("ARRAY_CONTAINS", vec![results, Expr::literal(name == "any")], &self.environment)?;
                Ok(if name == "any" { has.is_true() } else { has.negated().is_true() })
            }
            ("fold" | "cartesian_fold", Some(start)) => {
                let ty = start.ty().unify(body.ty()).unwrap_or(start.ty()).single();
                types[count - 1] = ty;
                let (parameters, body) = bind(&types)?;
                Ok(Lambda::new(&parameters, &body.cast(ty)?.over_values()?).fold(arrays, start.cast(ty)?))
            }
            _ => Err(Error::invalid(format!("{name} takes no lambda"))),
        }
    }
}
