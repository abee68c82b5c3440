//! The errors of this crate's types and traits.

/// An error from an implementation of one of this crate's traits. Its text is written for the user.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// An array does not have the size that its schema requires.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} has {found} values where {expected} were expected")]
pub struct WrongSize {
    pub what: String,
    pub found: usize,
    pub expected: usize,
}

impl WrongSize {
    pub fn check(what: &str, found: usize, expected: usize) -> Result<(), Self> {
        if found == expected { Ok(()) } else { Err(Self { what: what.into(), found, expected }) }
    }
}
