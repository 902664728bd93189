//! What every scanner is told, and what it reports.

/// What an answer is made of. The request says so; the content could mislead.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub list: bool,
    pub watch: bool,
    /// The caller asked for a Table, whose objects are in its rows.
    pub table: bool,
}

/// One object that an answer shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting<'a> {
    pub namespace: &'a [u8],
    pub name: &'a [u8],
    pub uid: &'a [u8],
    pub resource_version: &'a [u8],
    /// A watch said that the object is gone.
    pub deleted: bool,
}

/// Where a scanner reports what it finds.
pub type Sink<'a> = &'a mut dyn FnMut(Sighting<'_>);

/// The input is not what its headers said, and the scanner cannot follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost;
