//! The values of a few fields, packed into bytes: a segment's label, or the values that an attempt holds constant.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::values::Value;

/// Never occurs in UTF-8, so it can end a part.
const END: u8 = 0xff;
const LIST: u8 = 0xfe;

/// One field's share of a label.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LabelPart<'a> {
    /// Missing, or an object.
    Null,
    /// Shown as null, but a filter could match one of its elements.
    List,
    Text(&'a str),
}

impl<'a> LabelPart<'a> {
    pub fn text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The part as answers show it.
    pub fn shown(self) -> Self {
        if self == Self::List { Self::Null } else { self }
    }
}

impl<'a> From<Value<'a>> for LabelPart<'a> {
    fn from(value: Value<'a>) -> Self {
        match value {
            Value::Text(text) => Self::Text(text),
            Value::List(_) => Self::List,
            Value::Missing | Value::Object => Self::Null,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<u8>", into = "Vec<u8>")]
pub struct Label(SmallVec<[u8; 24]>);

impl Label {
    /// Appends the packed form of `parts`, which must not be empty.
    #[inline]
    pub fn pack<'a>(parts: impl IntoIterator<Item = LabelPart<'a>>, out: &mut Vec<u8>) {
        for (at, part) in parts.into_iter().enumerate() {
            if at > 0 {
                out.push(END);
            }
            match part {
                LabelPart::Null => {}
                LabelPart::List => out.push(LIST),
                LabelPart::Text(text) => out.extend_from_slice(text.as_bytes()),
            }
        }
    }

    pub fn unpack(packed: &[u8]) -> impl Iterator<Item = LabelPart<'_>> {
        packed.split(|&byte| byte == END).map(|part| match str::from_utf8(part) {
            Ok("") => LabelPart::Null,
            Ok(text) => LabelPart::Text(text),
            Err(_) => LabelPart::List,
        })
    }

    /// The label under which answers show these parts.
    pub fn shown<'a>(parts: impl IntoIterator<Item = LabelPart<'a>>) -> Self {
        let mut packed = Vec::new();
        Self::pack(parts.into_iter().map(LabelPart::shown), &mut packed);
        packed.into()
    }

    pub fn packed(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for Label {
    fn from(packed: &[u8]) -> Self {
        Self(SmallVec::from_slice(packed))
    }
}

impl From<Vec<u8>> for Label {
    fn from(packed: Vec<u8>) -> Self {
        packed.as_slice().into()
    }
}

impl From<Label> for Vec<u8> {
    fn from(label: Label) -> Self {
        label.0.into_vec()
    }
}

/// Sets `id` to the text of one field or, for several, to the JSON list of their texts. Returns whether all have a text.
pub fn unit_id<'a>(values: impl Iterator<Item = Value<'a>>, id: &mut String) -> bool {
    let texts: Option<SmallVec<[&str; 4]>> = values.map(|value| LabelPart::from(value).text()).collect();
    match texts.as_deref() {
        Some([only]) => (*only).clone_into(id),
        Some(several) => *id = serde_json::json!(several).to_string(),
        None => return false,
    }
    true
}
