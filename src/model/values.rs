//! The fields of one event that some funnel or query reads.

/// A field's value. Filters and labels go by text, so numbers and booleans arrive as theirs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Value<'a> {
    /// Absent, `null`, `""` or `[]`.
    Missing,
    Text(&'a str),
    /// The texts of a list's elements; those without one are left out.
    List(&'a [String]),
    Object,
}

impl Value<'_> {
    /// Whether the text, or that of any element, passes.
    #[inline]
    pub fn any(self, mut test: impl FnMut(&str) -> bool) -> bool {
        match self {
            Self::Text(text) => test(text),
            Self::List(items) => items.iter().any(|item| test(item)),
            Self::Missing | Self::Object => false,
        }
    }
}

#[derive(Debug, Clone, Copy)]
enum SlotContent {
    Missing,
    Text(u32, u32),
    List(u32, u32),
    Object,
}

/// Values by slot, where a slot is a field's position in the list that the decoder was given.
/// Reused from event to event; clearing costs what was set, not what could be.
#[derive(Debug, Clone, Default)]
pub struct Values {
    slots: Vec<SlotContent>,
    present: Vec<u32>,
    text: String,
    items: Vec<String>,
}

impl Values {
    pub fn new(slots: usize) -> Self {
        Self { slots: vec![SlotContent::Missing; slots], ..Self::default() }
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Value<'_> {
        match self.slots[slot] {
            SlotContent::Missing => Value::Missing,
            SlotContent::Text(start, end) => Value::Text(&self.text[start as usize..end as usize]),
            SlotContent::List(start, end) => Value::List(&self.items[start as usize..end as usize]),
            SlotContent::Object => Value::Object,
        }
    }

    /// The slots that are not missing.
    pub fn present(&self) -> &[u32] {
        &self.present
    }

    #[inline]
    pub fn clear(&mut self) {
        for slot in self.present.drain(..) {
            self.slots[slot as usize] = SlotContent::Missing;
        }
        self.text.clear();
        self.items.clear();
    }

    /// An empty text leaves the slot as it is.
    #[inline]
    pub fn set_text(&mut self, slot: usize, text: &str) {
        if !text.is_empty() {
            let start = self.text.len() as u32;
            self.text.push_str(text);
            self.set(slot, SlotContent::Text(start, self.text.len() as u32));
        }
    }

    /// Sets a list that is not `[]`, from the texts of the elements that have one.
    pub fn set_list(&mut self, slot: usize, texts: impl IntoIterator<Item = String>) {
        let start = self.items.len() as u32;
        self.items.extend(texts.into_iter().filter(|text| !text.is_empty()));
        self.set(slot, SlotContent::List(start, self.items.len() as u32));
    }

    pub fn set_object(&mut self, slot: usize) {
        self.set(slot, SlotContent::Object);
    }

    #[inline]
    fn set(&mut self, slot: usize, value: SlotContent) {
        if let SlotContent::Missing = std::mem::replace(&mut self.slots[slot], value) {
            self.present.push(slot as u32);
        }
    }
}
