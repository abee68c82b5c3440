//! The CustomResourceDefinition: the schema derived from the types, completed with defaults in the help, rules,
//! subresources and columns. Use [`definition()`], not the bare `RLJob::crd()`.

pub(crate) mod constraints;
mod definition;
mod editor;
mod files;
mod help;
mod reference;
mod rules;

pub use self::{
    definition::{definition, schema},
    editor::json_schema,
    files::generated_files,
};
