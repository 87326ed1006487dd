//! Looks up the fields that funnels and queries read.

use smallvec::SmallVec;

use super::cells::{CellId, CellKind, Cells, WantedPaths};
use super::json::{self, Scanner};
use super::limits::MAX_LISTED_PATH_BYTES;
use crate::model::Values;

/// Where a field's name is looked for, in order.
pub fn lookup_paths(field: &str) -> impl Iterator<Item = String> {
    let bare = field.strip_prefix("properties.").map(str::to_owned);
    [field.to_owned(), format!("properties.{field}")].into_iter().chain(bare)
}

/// A slot that a cell fills, unless one of the field's earlier paths is present.
#[derive(Debug, Clone)]
struct SlotUse {
    slot: usize,
    earlier: SmallVec<[CellId; 2]>,
}

#[derive(Debug)]
pub(super) struct FieldLookup {
    /// By cell.
    uses: Vec<Vec<SlotUse>>,
    values: Values,
}

impl FieldLookup {
    pub fn new(fields: &[String], paths: &mut WantedPaths) -> Self {
        let mut uses = Vec::new();
        for (slot, field) in fields.iter().enumerate() {
            let mut earlier = SmallVec::new();
            for cell in lookup_paths(field).map(|path| paths.cell(&path)) {
                uses.resize(uses.len().max(cell.index() + 1), Vec::new());
                uses[cell.index()].push(SlotUse { slot, earlier: earlier.clone() });
                earlier.push(cell);
            }
        }
        Self { uses, values: Values::new(fields.len()) }
    }

    #[inline]
    pub fn read(&mut self, cells: &Cells, record: &str) -> &Values {
        self.values.clear();
        if self.uses.is_empty() {
            return &self.values;
        }
        for &cell in cells.present() {
            for SlotUse { slot, earlier } in self.uses.get(cell.index()).into_iter().flatten() {
                if earlier.iter().any(|&earlier| cells.kind(earlier) != CellKind::Missing) {
                    continue;
                }
                if let Some(text) = cells.text(cell, record) {
                    self.values.set_text(*slot, text);
                } else if let Some(list) = cells.list(cell, record) {
                    self.values.set_list(*slot, json::items(list).filter_map(json::text_of).map(String::from));
                } else {
                    self.values.set_object(*slot);
                }
            }
        }
        &self.values
    }
}

/// Reads fields from an event's `body`, in which the mapping has already unpacked all that needs it.
#[derive(Debug)]
pub struct FieldReader {
    scanner: Scanner,
    cells: Cells,
    lookup: FieldLookup,
}

impl FieldReader {
    pub fn new(fields: &[String]) -> Self {
        let mut paths = WantedPaths::default();
        let lookup = FieldLookup::new(fields, &mut paths);
        Self { scanner: Scanner::new(&mut paths), cells: Cells::new(&paths), lookup }
    }

    /// `None` if `body` is not a JSON object.
    pub fn read(&mut self, body: &[u8]) -> Option<&Values> {
        let body = simdutf8::basic::from_utf8(body).ok()?;
        self.scanner.scan(body, &mut self.cells).ok()?;
        Some(self.lookup.read(&self.cells, body))
    }
}

/// Calls `found` with the dotted path and the JSON of each field of `body`, objects included. Fields with very
/// long paths are left out, since one long key above many short ones would cost their product.
pub fn each_field(body: &str, found: &mut impl FnMut(&str, &str)) {
    fn walk(object: &str, path: &mut String, found: &mut impl FnMut(&str, &str)) {
        let outer = path.len();
        for (key, value) in json::members(object) {
            if outer + key.len() > MAX_LISTED_PATH_BYTES {
                continue;
            }
            path.truncate(outer);
            path.push_str(&key);
            found(path, value);
            path.push('.');
            walk(value, path, found);
        }
    }
    walk(body, &mut String::new(), found);
}
