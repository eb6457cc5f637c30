//! The functions that only `OVER` can call.

use ogham_types::{Error, Result, Type};

use super::{Args, Definition};
use crate::Expr;
use crate::build::common_type;
use crate::window::{Frame, WindowFunction};

type Bind = fn(&Args, Frame) -> Result<WindowFunction>;

/// The examples are over the same rows as those of the aggregates, and give a result for each.
pub(super) const FUNCTIONS: &[Definition<Bind>] = &[
    Definition {
        names: &["ROW_NUMBER"],
        parameters: "",
        summary: "The row's number in its partition, from 1.",
        example: ("ROW_NUMBER() OVER (ORDER BY __time DESC)", "[3,2,1]"),
        bind: |_, _| Ok(WindowFunction::RowNumber),
    },
    Definition {
        names: &["RANK"],
        parameters: "",
        summary: "The number of the first row that ties with this one.",
        example: ("RANK() OVER (ORDER BY n DESC)", "[3,1,1]"),
        bind: |_, _| Ok(WindowFunction::Rank),
    },
    Definition {
        names: &["DENSE_RANK"],
        parameters: "",
        summary: "The rank, without gaps after ties.",
        example: ("DENSE_RANK() OVER (ORDER BY n DESC)", "[2,1,1]"),
        bind: |_, _| Ok(WindowFunction::DenseRank),
    },
    Definition {
        names: &["PERCENT_RANK"],
        parameters: "",
        summary: "The share of the other rows that come before this one.",
        example: ("PERCENT_RANK() OVER (ORDER BY n)", "[0.0,0.5,0.5]"),
        bind: |_, _| Ok(WindowFunction::PercentRank),
    },
    Definition {
        names: &["CUME_DIST"],
        parameters: "",
        summary: "The share of the rows that come before this one or tie with it.",
        example: ("CUME_DIST() OVER (PARTITION BY n ORDER BY s)", "[1.0,1.0,0.5]"),
        bind: |_, _| Ok(WindowFunction::CumulativeShare),
    },
    Definition {
        names: &["NTILE"],
        parameters: "tiles",
        summary: "Which of this many nearly equal parts of the partition the row is in.",
        example: ("NTILE(2) OVER (ORDER BY __time)", "[1,1,2]"),
        bind: |args, _| Ok(WindowFunction::Tile(args.positive(0)? as usize)),
    },
    Definition {
        names: &["LAG"],
        parameters: "value, [rows], [default]",
        summary: "The value one row, or this many rows, earlier.",
        example: ("LAG(n) OVER (ORDER BY __time)", "[null,1,2]"),
        bind: |args, _| shifted(args, -1),
    },
    Definition {
        names: &["LEAD"],
        parameters: "value, [rows], [default]",
        summary: "The value one row, or this many rows, later.",
        example: ("LEAD(n, 2, 0) OVER (ORDER BY __time)", "[2,0,0]"),
        bind: |args, _| shifted(args, 1),
    },
    Definition {
        names: &["FIRST_VALUE"],
        parameters: "value",
        summary: "The value in the first row of the frame.",
        example: ("FIRST_VALUE(s) OVER (PARTITION BY n ORDER BY __time)", r#"["a","b","b"]"#),
        bind: |args, frame| Ok(WindowFunction::Nth { value: args.get(0), position: 0, frame }),
    },
    Definition {
        names: &["LAST_VALUE"],
        parameters: "value",
        summary: "The value in the last row of the frame.",
        example: ("LAST_VALUE(n) OVER ()", "[2,2,2]"),
        bind: |args, frame| Ok(WindowFunction::Nth { value: args.get(0), position: -1, frame }),
    },
    Definition {
        names: &["NTH_VALUE"],
        parameters: "value, position",
        summary: "The value in this row of the frame, counted from 1.",
        example: ("NTH_VALUE(s, 2) OVER (ORDER BY __time)", r#"[null,"b","b"]"#),
        bind: |args, frame| Ok(WindowFunction::Nth { value: args.get(0), position: args.positive(1)? - 1, frame }),
    },
];

impl Args<'_> {
    fn positive(&self, index: usize) -> Result<i64> {
        let number = self.constant(index)?.as_long().filter(|number| *number > 0);
        number.ok_or_else(|| Error::invalid(format!("argument {} must be a whole number above 0", index + 1)))
    }
}

fn shifted(args: &Args, direction: i64) -> Result<WindowFunction> {
    let rows = args.or(1, Type::Long, 1)?.as_literal().and_then(|rows| rows.as_long());
    let rows = rows.ok_or_else(|| Error::invalid("[rows] must be a literal"))?.saturating_mul(direction);
    let (value, default) = (args.get(0), args.args.get(2).cloned().unwrap_or(Expr::NULL));
    let ty = common_type([&value, &default])?;
    Ok(WindowFunction::Shifted { value: value.cast(ty)?, rows, default: default.cast(ty)? })
}
