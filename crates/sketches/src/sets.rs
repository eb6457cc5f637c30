//! Set operations on sketches.

use ogham_types::{Result, SketchKind};

use crate::{Recipe, theta, tuple};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperation {
    Union,
    Intersection,
    /// What the first has and no other does.
    Difference,
}

impl SetOperation {
    pub const NAMES: [(&str, Self); 3] =
        [("UNION", Self::Union), ("INTERSECT", Self::Intersection), ("NOT", Self::Difference)];

    /// Any kind has a union, and theta and tuple sketches have the others. `None` is an empty sketch.
    pub fn apply(self, recipe: &Recipe, sketches: &[Option<&[u8]>]) -> Result<Vec<u8>> {
        let present: Vec<&[u8]> = sketches.iter().flatten().copied().collect();
        let mut result = recipe.start();
        match self {
            Self::Union => present.iter().try_for_each(|bytes| result.merge(bytes))?,
            Self::Intersection if present.len() < sketches.len() => {}
            _ if sketches[0].is_none() => {}
            _ if recipe.kind == SketchKind::Theta => return theta::narrow(self, &present),
            _ => return tuple::narrow(self, &present),
        }
        Ok(result.to_bytes())
    }
}
