//! The forms that a name in the mapping can take.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FieldName<'a> {
    /// `context.device.id`.
    Path(&'a str),
    /// `{site}:{user}`: each path behind the literal before it, then the last literal.
    Joined(Vec<(&'a str, &'a str)>, &'a str),
    /// `ids[0]`.
    Element(&'a str, usize),
}

impl<'a> FieldName<'a> {
    pub fn parse(name: &'a str) -> Self {
        let mut pieces = Vec::new();
        let mut rest = name;
        while let Some((literal, opened)) = rest.split_once('{')
            && let Some((path, after)) = opened.split_once('}')
        {
            pieces.push((literal, path));
            rest = after;
        }
        if !pieces.is_empty() {
            return Self::Joined(pieces, rest);
        }
        if let Some((list, index)) = name.strip_suffix(']').and_then(|name| name.rsplit_once('['))
            && let Ok(index) = index.parse()
        {
            return Self::Element(list, index);
        }
        Self::Path(name)
    }

    /// The paths that it reads: at least one.
    pub fn paths(&self) -> Vec<&'a str> {
        match self {
            Self::Path(path) | Self::Element(path, _) => vec![path],
            Self::Joined(pieces, _) => pieces.iter().map(|(_, path)| *path).collect(),
        }
    }

    /// The name, with each of its paths replaced.
    pub fn with_paths(&self, replace: impl Fn(&str) -> String) -> String {
        match self {
            Self::Path(path) => replace(path),
            Self::Element(list, index) => format!("{}[{index}]", replace(list)),
            Self::Joined(pieces, last) => {
                pieces.iter().map(|(literal, path)| format!("{literal}{{{}}}", replace(path))).collect::<String>()
                    + last
            }
        }
    }
}

#[inline]
pub fn is_among(key: &str, names: &[String]) -> bool {
    names.iter().any(|name| name == key)
}
