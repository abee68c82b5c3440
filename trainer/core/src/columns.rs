//! Tables of named, typed columns. An agent stores its own values for each step in one, such as log-probabilities.

use std::{ops::Range, sync::Arc};

use crate::{
    arrays::{Element, Values},
    error::WrongSize,
    space::Dtype,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnSpec {
    pub name: String,
    pub dtype: Dtype,
    /// The number of values in each row.
    pub width: usize,
}

impl ColumnSpec {
    pub fn new<T: Element>(name: &str, width: usize) -> Self {
        Self { name: name.into(), dtype: T::DTYPE, width }
    }

    fn byte_range(&self, rows: Range<usize>) -> Range<usize> {
        let row_bytes = self.width * self.dtype.bytes();
        rows.start * row_bytes..rows.end * row_bytes
    }
}

/// The columns of a table, in order.
pub type ColumnSpecs = Arc<[ColumnSpec]>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Columns {
    specs: ColumnSpecs,
    values: Vec<Values>,
}

impl Columns {
    pub fn zeros(specs: &ColumnSpecs, rows: usize) -> Self {
        Self::new(specs, specs.iter().map(|spec| Values::zeros(spec.dtype, rows * spec.width)).collect())
    }

    /// `values` has one entry for each of `specs`, of the same type.
    pub fn new(specs: &ColumnSpecs, values: Vec<Values>) -> Self {
        assert!(
            specs.iter().map(|spec| spec.dtype).eq(values.iter().map(Values::dtype)),
            "the columns match {specs:?}"
        );
        Self { specs: specs.clone(), values }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ColumnSpec, &Values)> {
        self.specs.iter().zip(&self.values)
    }

    /// Returns a column's values, row after row. Panics if the table has no column of this name and type.
    pub fn get<T: Element>(&self, name: &str) -> &[T] {
        self.values[self.position(name)].as_slice().expect("the column has this type")
    }

    /// Like [`get`](Self::get), for writing.
    pub fn get_mut<T: Element>(&mut self, name: &str) -> &mut [T] {
        let position = self.position(name);
        self.values[position].as_mut_slice().expect("the column has this type")
    }

    fn position(&self, name: &str) -> usize {
        self.specs.iter().position(|spec| spec.name == name).unwrap_or_else(|| panic!("there is no column {name}"))
    }

    /// Checks that the table has the columns of `specs`, each with `rows` rows.
    pub fn check(&self, specs: &ColumnSpecs, rows: usize) -> Result<(), WrongSize> {
        let matching = self.specs.iter().zip(specs.iter()).filter(|(found, expected)| found == expected).count();
        WrongSize::check("the list of extras", matching, specs.len().max(self.specs.len()))?;
        self.iter().try_for_each(|(spec, values)| WrongSize::check(&spec.name, values.count(), rows * spec.width))
    }

    /// Appends some rows of a table that has the same columns.
    pub fn extend(&mut self, source: &Self, rows: Range<usize>) {
        for (target, (spec, values)) in self.values.iter_mut().zip(source.iter()) {
            target.extend_from_bytes(&values.bytes()[spec.byte_range(rows.clone())]);
        }
    }

    /// Returns a copy of some rows.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let mut part = Self::zeros(&self.specs, 0);
        part.extend(self, rows);
        part
    }

    /// Copies `rows` of a table that has the same columns to the rows `first`, `first + stride` and so on.
    pub fn scatter(&mut self, first: usize, stride: usize, source: &Self, rows: Range<usize>) {
        for (target, (spec, values)) in self.values.iter_mut().zip(source.iter()) {
            let row_bytes = spec.byte_range(0..1).len();
            let targets = target.bytes_mut()[first * row_bytes..].chunks_mut(stride * row_bytes);
            for (target, row) in targets.zip(values.bytes()[spec.byte_range(rows.clone())].chunks(row_bytes)) {
                target[..row_bytes].copy_from_slice(row);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_columns_of_different_types_and_widths_stay_together() {
        let specs: ColumnSpecs = [ColumnSpec::new::<u8>("flags", 3), ColumnSpec::new::<f64>("value", 1)].into();
        let values = vec![Values::from_slice(&[1u8, 2, 3, 4, 5, 6, 7, 8, 9]), Values::from_slice(&[0.1, 0.2, 0.3])];
        let mut table = Columns::zeros(&specs, 4);
        table.scatter(1, 2, &Columns::new(&specs, values), 1..3);
        let table = table.slice(1..4);
        assert_eq!(table.get::<u8>("flags"), [4, 5, 6, 0, 0, 0, 7, 8, 9]);
        assert_eq!(table.get::<f64>("value"), [0.2, 0., 0.3]);
        assert_eq!(table.check(&specs, 3), Ok(()));
        assert_eq!(table.check(&specs, 2).unwrap_err().to_string(), "flags has 9 values where 6 were expected");
        assert!(table.check(&specs[..1].into(), 3).is_err());
    }
}
