//! The result of listing a folder.

/// The names of a folder's direct children.
#[derive(Debug, Default)]
pub struct Listing {
    pub folders: Vec<String>,
    pub files: Vec<String>,
}
