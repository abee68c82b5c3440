mod collective;
pub use collective::{Alone, Collective, CollectiveError};
