//! How alike two vectors of floats are, by Cassandra's scores. A greater score means nearer.
//!
//! | similarity | score |
//! |---|---|
//! | cosine | (1 + the cosine of their angle) / 2 |
//! | dot product | (1 + their dot product) / 2 |
//! | Euclidean | 1 / (1 + the square of their distance) |

use crate::error::Result;

/// Sums are kept in this many parts, which lets the compiler compute them side by side.
const LANES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Similarity {
    Cosine,
    DotProduct,
    Euclidean,
}

impl Similarity {
    /// The names that an index takes for its `similarity_function`.
    pub const NAMES: [(&str, Self); 3] =
        [("cosine", Self::Cosine), ("dot_product", Self::DotProduct), ("euclidean", Self::Euclidean)];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|entry| entry.0.eq_ignore_ascii_case(name)).map(|entry| entry.1)
    }

    /// The similarity that the function of this name computes. Its underscores may be left out.
    pub fn of_function(name: &str) -> Option<Self> {
        Self::named(
            &name.strip_prefix("similarity")?.trim_start_matches('_').replace("dotproduct", "dot_product"),
        )
    }

    /// Refuses a vector that has no score with any other.
    pub fn check(self, wire: &[u8]) -> Result<()> {
        let is_zero = || floats(wire).all(|float| float == 0.0);
        ensure!(
            self != Self::Cosine || !is_zero(),
            "a vector of zeros has no direction, and so no cosine with another"
        );
        Ok(())
    }
}

fn floats(wire: &[u8]) -> impl Iterator<Item = f32> {
    wire.as_chunks().0.iter().copied().map(f32::from_be_bytes)
}

/// Scores vectors against one target.
#[derive(Debug)]
pub struct Scorer {
    similarity: Similarity,
    target: Vec<f32>,
    /// The square of the target's length.
    target_norm: f32,
}

impl Scorer {
    pub fn new(similarity: Similarity, target: &[u8]) -> Self {
        let mut scorer = Self { similarity, target: floats(target).collect(), target_norm: 0.0 };
        scorer.target_norm = scorer.sum(target, |a, _| a * a);
        scorer
    }

    pub fn is_finite(&self) -> bool {
        self.target.iter().all(|float| float.is_finite())
    }

    /// It is NaN if the vector has a NaN, or has no direction for a cosine.
    pub fn score(&self, wire: &[u8]) -> f32 {
        match self.similarity {
            Similarity::Cosine => {
                // The compiler vectorizes two loops of one sum each, and not one loop of both.
                let [product, norm] =
                    [self.sum(wire, |a, b| a * b), self.sum(wire, |a, _| a * a)].map(f64::from);
                (1.0 + (product / (norm * f64::from(self.target_norm)).sqrt()) as f32) / 2.0
            }
            Similarity::DotProduct => (1.0 + self.sum(wire, |a, b| a * b)) / 2.0,
            Similarity::Euclidean => 1.0 / (1.0 + self.sum(wire, |a, b| (a - b) * (a - b))),
        }
    }

    /// Adds up the `term` of each element of a vector and the same element of the target.
    #[inline(always)]
    fn sum(&self, wire: &[u8], term: impl Fn(f32, f32) -> f32) -> f32 {
        let (vector, vector_rest) = wire.as_chunks::<4>().0.as_chunks::<LANES>();
        let (target, target_rest) = self.target.as_chunks::<LANES>();
        let mut lanes = [0f32; LANES];
        for (vector, target) in vector.iter().zip(target) {
            for lane in 0..LANES {
                lanes[lane] += term(f32::from_be_bytes(vector[lane]), target[lane]);
            }
        }
        let rest = vector_rest.iter().zip(target_rest).map(|(a, b)| term(f32::from_be_bytes(*a), *b));
        lanes.into_iter().chain(rest).sum()
    }
}
