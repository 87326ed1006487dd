//! What a row group's statistics rule out.

use std::ops::Range;

use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use super::columns::name;
use super::parquet_file::ParquetFile;
use crate::model::Millis;
use crate::model::identity::IDENTIFY_TYPES;

#[derive(Clone, Copy)]
pub struct RowGroupStats<'a> {
    /// Its place in the file.
    pub index: usize,
    group: &'a RowGroupMetaData,
}

impl<'a> RowGroupStats<'a> {
    /// The row groups that may hold events of the tenant.
    pub fn of_tenant(file: &'a ParquetFile, tenant: &str) -> impl Iterator<Item = Self> {
        let all = file.row_groups().iter().enumerate().map(|(index, group)| Self { index, group });
        all.filter(|group| group.may_hold_text(name::TENANT, tenant))
    }

    pub fn may_hold_type(self, event_type: &str) -> bool {
        self.may_hold_text(name::EVENT_TYPE, event_type)
    }

    pub fn may_hold_times(self, times: &Range<Millis>) -> bool {
        let Some(Statistics::Int64(bounds)) = self.statistics(name::TIME) else { return true };
        bounds.min_opt().is_none_or(|oldest| *oldest < times.end)
            && bounds.max_opt().is_none_or(|newest| *newest >= times.start)
    }

    pub fn may_hold_links(self) -> bool {
        let rows_without = self.statistics(name::LINKED_ID).and_then(Statistics::null_count_opt);
        let is_format_1 = self.group.columns().iter().all(|chunk| chunk.column_descr().name() != name::ALIAS_DEVICE);
        rows_without != Some(self.group.num_rows() as u64) || (is_format_1 && self.may_hold_type(IDENTIFY_TYPES[0]))
    }

    fn may_hold_text(self, column: &str, text: &str) -> bool {
        let bounds = self.statistics(column).and_then(|it| it.min_bytes_opt().zip(it.max_bytes_opt()));
        bounds.is_none_or(|(least, most)| (least..=most).contains(&text.as_bytes()))
    }

    fn statistics(self, column: &str) -> Option<&'a Statistics> {
        self.group.columns().iter().find(|chunk| chunk.column_descr().name() == column)?.statistics()
    }
}
