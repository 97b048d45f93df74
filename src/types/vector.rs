//! The wire form of vectors, and the parts of any value that has some.
//!
//! A vector has no count. Elements of most fixed-width types lie end to end, and any other has its length before it, as a
//! [`vint`].

use super::{DataType, elements, fields, pack_elements, vint};
use crate::error::{Result, invalid};

/// The elements of a vector. It ends early on malformed bytes.
#[derive(Clone, Default)]
pub(super) struct VectorElements<'a> {
    pub rest: &'a [u8],
    width: Option<usize>,
}

impl<'a> Iterator for VectorElements<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let mut rest = self.rest;
        let length = self.width.or_else(|| vint::take(&mut rest)?.try_into().ok())?;
        let element = rest.split_off(..length)?;
        self.rest = rest;
        Some(element)
    }
}

impl DataType {
    /// The size of this type's values in a vector, if they need no length there. Cassandra gives a length to some types
    /// whose size is fixed.
    pub fn width_in_vector(&self) -> Option<usize> {
        match self {
            Self::Date | Self::SmallInt | Self::Time | Self::TinyInt => None,
            Self::Vector { element, dimension } => {
                Some(element.width_in_vector()?.saturating_mul(*dimension as usize))
            }
            _ => self.fixed_width(),
        }
    }

    /// The number of elements, if this is a vector of floats.
    pub fn float_dimension(&self) -> Option<u32> {
        match self {
            Self::Vector { element, dimension } if **element == Self::Float => Some(*dimension),
            _ => None,
        }
    }

    pub(super) fn vector_elements<'a>(&self, wire: &'a [u8]) -> VectorElements<'a> {
        match self {
            Self::Vector { element, .. } => VectorElements { rest: wire, width: element.width_in_vector() },
            _ => VectorElements::default(),
        }
    }

    /// The elements or fields of a value, in the order of [`Self::part_types`].
    pub fn parts<'a>(&self, wire: &'a [u8]) -> impl Iterator<Item = Option<&'a [u8]>> + use<'a> {
        let prefixed = match self {
            Self::Vector { .. } => fields(&[]),
            _ if self.is_collection() => elements(wire),
            _ => fields(wire),
        };
        prefixed.chain(self.vector_elements(wire).map(Some))
    }

    /// A list, set or vector of these elements, in this order. A vector must get as many as it takes.
    pub fn sequence_of(&self, elements: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        let Self::Vector { element, dimension } = self else { return Ok(self.pack(elements)) };
        let fits = |part: &[u8]| element.width_in_vector().is_none_or(|width| width == part.len());
        match elements.len() {
            count if count != *dimension as usize => {
                Err(invalid(format_args!("a {self} takes {dimension} elements, and not {count}")))
            }
            _ if !elements.iter().map(AsRef::as_ref).all(fits) => {
                Err(invalid("a vector cannot hold an empty value"))
            }
            _ => Ok(self.pack(elements)),
        }
    }

    /// A vector, or else a list or set, of these elements.
    pub(super) fn pack(&self, parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
        let Self::Vector { element, .. } = self else { return pack_elements(parts) };
        let (mut wire, has_lengths) = (Vec::new(), element.width_in_vector().is_none());
        for part in parts {
            if has_lengths {
                vint::put(&mut wire, part.as_ref().len() as u64);
            }
            wire.extend_from_slice(part.as_ref());
        }
        wire
    }
}
