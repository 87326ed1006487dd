//! Regular expressions whose memory is known and bounded.

use std::{
    cell::RefCell,
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use hashbrown::HashMap;
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync};
use regex_automata::{Input, meta, nfa::thompson::WhichCaptures};

/// Of each of a regex's two automata, the forward and the reverse one.
const MAX_AUTOMATON_BYTES: usize = 1 << 20;
/// What one thread keeps of the states that its searches have worked out, over all regexes.
const SEARCH_CACHE_BYTES: u64 = 64 << 20;
/// How to make a regex smaller.
pub(super) const SIZE_HINT: &str =
    r"`\w` covers all of Unicode and takes 56 KiB each time it repeats; `[A-Za-z0-9_]` takes under 1 KiB";

/// The regexes in use, by their text. Funnels, plans and queries share them, so an edit compiles only its own.
static COMPILED: LazyLock<Mutex<HashMap<String, Weak<Pattern>>>> = LazyLock::new(Mutex::default);
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// By the pattern's id. Left to the library, each regex would keep up to 4 MiB on each thread.
    static SEARCH_CACHES: RefCell<unsync::Cache<u64, Box<meta::Cache>, ByBytes>> =
        RefCell::new(unsync::Cache::with_weighter(SEARCH_CACHE_BYTES, ByBytes));
}

/// A compiled regex.
#[derive(Debug)]
pub struct Pattern {
    id: u64,
    text: String,
    regex: meta::Regex,
}

impl Pattern {
    /// The error says what is wrong with `text`.
    pub(super) fn compile(text: &str) -> Result<Arc<Self>, String> {
        let known = COMPILED.lock().get(text).cloned();
        if let Some(pattern) = known.as_ref().and_then(Weak::upgrade) {
            return Ok(pattern);
        }
        // A filter asks only whether there is a match. The one-pass engine serves groups, and is large.
        let config = meta::Config::new()
            .which_captures(WhichCaptures::Implicit)
            .onepass(false)
            .nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
        let regex = meta::Builder::new().configure(config).build(text).map_err(|error| match error.syntax_error() {
            Some(syntax) => syntax.to_string(),
            None => format!("the compiled regex is over the limit of 1 MiB. {SIZE_HINT}"),
        })?;
        let pattern = Arc::new(Self { id: NEXT_ID.fetch_add(1, Relaxed), text: text.to_owned(), regex });
        COMPILED.lock().insert(text.to_owned(), Arc::downgrade(&pattern));
        Ok(pattern)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn bytes(&self) -> usize {
        self.regex.memory_usage() + 2 * self.text.len() + 4096
    }

    pub(super) fn is_match(&self, text: &str) -> bool {
        let search = |cache: &mut meta::Cache| self.regex.is_match_with(cache, &Input::new(text));
        SEARCH_CACHES.with_borrow_mut(|caches| {
            let Some(found) = caches.get_mut(&self.id).map(|mut cache| search(&mut cache)) else {
                let mut cache = Box::new(self.regex.create_cache());
                let found = search(&mut cache);
                caches.insert(self.id, cache);
                return found;
            };
            // An entry that grows in place evicts nothing by itself.
            if caches.weight() > SEARCH_CACHE_BYTES {
                caches.set_capacity(SEARCH_CACHE_BYTES);
            }
            found
        })
    }
}

impl Drop for Pattern {
    fn drop(&mut self) {
        let mut compiled = COMPILED.lock();
        // Another thread may have compiled the same text anew.
        if compiled.get(&self.text).is_some_and(|known| known.strong_count() == 0) {
            compiled.remove(&self.text);
        }
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<u64, Box<meta::Cache>> for ByBytes {
    fn weight(&self, _: &u64, cache: &Box<meta::Cache>) -> u64 {
        (size_of::<meta::Cache>() + cache.memory_usage()) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regex_is_compiled_once_and_freed_with_its_last_user() {
        let text = "shared (by|between) two";
        let patterns = [text; 2].map(|text| Pattern::compile(text).unwrap());
        assert!(Arc::ptr_eq(&patterns[0], &patterns[1]));
        drop(patterns);
        assert!(!COMPILED.lock().contains_key(text));
    }

    #[test]
    fn searches_stay_right_and_within_their_memory_when_the_caches_do_not_fit() {
        let patterns: Vec<_> =
            (0..300).map(|n| Pattern::compile(&format!("^{n}-(?:[a-z]{{9000}}|x)$")).unwrap()).collect();
        assert!(300 * patterns[0].regex.create_cache().memory_usage() as u64 > SEARCH_CACHE_BYTES);
        for (n, pattern) in patterns.iter().enumerate().cycle().take(600) {
            assert!(pattern.is_match(&format!("{n}-x")) && !pattern.is_match(&format!("{n}-y")));
            assert!(SEARCH_CACHES.with_borrow(unsync::Cache::weight) <= SEARCH_CACHE_BYTES);
        }
    }
}
