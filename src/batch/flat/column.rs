//! A plain Parquet column's values, as the texts and times that events are made of.

use std::borrow::Cow;

use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use arrow_array::types::{TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType};
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, Int32Array, Int64Array};
use arrow_array::{RecordBatch, StringViewArray, cast::AsArray};
use arrow_schema::{DataType, TimeUnit};

use crate::decode::{Mapping, TimeParser};
use crate::history::Coded;
use crate::model::{Millis, Rejection};

pub fn is_scalar(kind: &DataType) -> bool {
    use DataType::{Boolean, Dictionary, Float64, Int32, Int64, Utf8View};
    matches!(kind, Utf8View | Dictionary(..) | Int32 | Int64 | Float64 | Boolean)
}

pub fn is_time(kind: &DataType) -> bool {
    is_scalar(kind) || matches!(kind, DataType::Timestamp(unit, _) if *unit != TimeUnit::Second)
}

/// A time, or none, or one that cannot be read; packed, since there is one for every row.
#[derive(Debug, Clone, Copy)]
pub struct Moment(Millis);

impl Moment {
    const ABSENT: Self = Self(Millis::MIN);
    const UNREADABLE: Self = Self(Millis::MAX);

    #[inline]
    fn read(time: Option<Millis>) -> Self {
        time.map_or(Self::UNREADABLE, Self)
    }

    #[inline]
    pub fn get(self) -> Result<Option<Millis>, Rejection> {
        match self.0 {
            Millis::MIN => Ok(None),
            Millis::MAX => Err(Rejection::BadTime),
            time => Ok(Some(time)),
        }
    }
}

pub enum FlatColumn<'a> {
    Absent,
    Texts(&'a StringViewArray),
    Coded(Coded<'a>),
    Ints(&'a Int32Array),
    Longs(&'a Int64Array),
    Floats(&'a Float64Array),
    Booleans(&'a BooleanArray),
    Timestamps(&'a ArrayRef),
}

impl<'a> FlatColumn<'a> {
    pub fn of(batch: &'a RecordBatch, name: Option<&String>) -> Self {
        let Some((name, column)) = name.and_then(|name| Some((name, batch.column_by_name(name)?))) else {
            return Self::Absent;
        };
        match column.data_type() {
            DataType::Utf8View => Self::Texts(column.as_string_view()),
            DataType::Int32 => Self::Ints(column.as_primitive::<Int32Type>()),
            DataType::Int64 => Self::Longs(column.as_primitive::<Int64Type>()),
            DataType::Float64 => Self::Floats(column.as_primitive::<Float64Type>()),
            DataType::Boolean => Self::Booleans(column.as_boolean()),
            DataType::Timestamp(..) => Self::Timestamps(column),
            _ => Coded::of(batch, name).map_or(Self::Absent, Self::Coded),
        }
    }

    /// Whether each of the batch's `rows` has an id that is no placeholder.
    pub fn have_id(&self, rows: usize, mapping: &Mapping) -> Vec<bool> {
        match self {
            Self::Ints(numbers) if !mapping.has_numeric_placeholder() => {
                (0..rows).map(|row| numbers.is_valid(row)).collect()
            }
            Self::Longs(numbers) if !mapping.has_numeric_placeholder() => {
                (0..rows).map(|row| numbers.is_valid(row)).collect()
            }
            _ => (0..rows).map(|row| !mapping.is_missing_id(&self.text(row))).collect(),
        }
    }

    /// Empty if the value is missing.
    #[inline]
    pub fn text(&self, row: usize) -> Cow<'a, str> {
        match self {
            Self::Texts(texts) if texts.is_valid(row) => texts.value(row).into(),
            Self::Coded(texts) => texts.text(row).into(),
            Self::Ints(numbers) if numbers.is_valid(row) => numbers.value(row).to_string().into(),
            Self::Longs(numbers) if numbers.is_valid(row) => numbers.value(row).to_string().into(),
            Self::Floats(numbers) if numbers.is_valid(row) && numbers.value(row).is_finite() => {
                numbers.value(row).to_string().into()
            }
            Self::Booleans(flags) if flags.is_valid(row) => if flags.value(row) { "true" } else { "false" }.into(),
            _ => "".into(),
        }
    }

    /// Fills `out` with a moment for each of the batch's `rows`.
    pub fn times(&self, times: &TimeParser, rows: usize, out: &mut Vec<Moment>) {
        out.clear();
        match self {
            Self::Absent => out.resize(rows, Moment::ABSENT),
            Self::Longs(numbers) => out.extend(
                numbers.iter().map(|number| number.map_or(Moment::ABSENT, |it| Moment::read(times.read_number(it)))),
            ),
            Self::Timestamps(column) => timestamps(column, times, out),
            _ => out.extend((0..rows).map(|row| match &*self.text(row) {
                "" => Moment::ABSENT,
                text => Moment::read(times.read(text)),
            })),
        }
    }
}

fn timestamps(column: &ArrayRef, times: &TimeParser, out: &mut Vec<Moment>) {
    let has_zone = matches!(column.data_type(), DataType::Timestamp(_, Some(_)));
    let place =
        |time| Moment::read(if has_zone { Some(time) } else { times.local(time) }.and_then(TimeParser::readable));
    if let Some(millis) = column.as_primitive_opt::<TimestampMillisecondType>() {
        out.extend(millis.values().iter().map(|&time| place(time)));
    } else if let Some(micros) = column.as_primitive_opt::<TimestampMicrosecondType>() {
        out.extend(micros.values().iter().map(|time| place(time.div_euclid(1000))));
    } else if let Some(nanos) = column.as_primitive_opt::<TimestampNanosecondType>() {
        out.extend(nanos.values().iter().map(|time| place(time.div_euclid(1_000_000))));
    }
    if column.null_count() > 0 {
        for row in (0..out.len()).filter(|&row| column.is_null(row)) {
            out[row] = Moment::ABSENT;
        }
    }
}
