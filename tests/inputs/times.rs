//! The spellings of times.

use funneld::decode::Mapping;
use funneld::model::rfc3339;

use crate::rig::settings;

#[track_caller]
fn assert_reads(toml: &str, expected: &str, texts: &[&str]) {
    let times = Mapping::new(&settings(toml)).unwrap().times;
    for text in texts {
        assert_eq!(times.read(text).map_or("nothing".to_owned(), rfc3339), expected, "{text}");
    }
}

#[test]
fn everyday_spellings() {
    #[rustfmt::skip]
    assert_reads("", "2024-04-06T13:05:00Z", &[
        "2024-04-06T13:05:00Z", "2024-04-06 13:05:00", "2024-04-06t13:05:00z", "2024-04-06 13:05", " 2024-4-6 13:05 ",
        "2024-04-06 13:05:00 UTC", "2024-04-06T16:05:00+03", "2024-04-06T18:35:00+0530", "2024-04-06T09:05:00-04:00",
        "2024-04-06 15:05:00 +0200", "2024-04-06 13:05:00 +0000 UTC", "2024/04/06 13:05:00", "06.04.2024 13:05",
        "20240406130500", "20240406T130500Z", "6 Apr 2024 13:05", "06-Apr-24 1:05 PM", "April 6, 2024, 1:05\u{202f}pm",
        "Sat, 06 Apr 2024 09:05:00 EDT", "Sat Apr 06 2024 15:05:00 GMT+0200 (Central European Summer Time)",
        "2024-04-06T15:05:00+02:00[Europe/Paris]", "1712408700", "1712408700000", "1712408700000000",
        "1712408700000000999", "1.7124087e9",
    ]);
}

#[test]
fn fractions_are_cut_to_the_millisecond() {
    let texts =
        ["2024-04-06T13:05:00.1209999Z", "2024-04-06 13:05:00.12", "2024-04-06 13:05:00,120", "1712408700.1209"];
    assert_reads("", "2024-04-06T13:05:00.12Z", &texts);
}

#[test]
fn what_is_no_time_or_could_be_two() {
    #[rustfmt::skip]
    assert_reads("", "nothing", &[
        "04/06/2024 13:05", "2024-02-30 10:00:00", "2024-04-06 25:00:00", "2024-04-06T10:00:00+99:00", "soon", "NaN",
        "inf", "true", "1e400", "-99999999999999999", "2024-04-06 13:05 PM", "13:05", "2024-04-06T10:00:0aZ",
    ]);
}

#[test]
fn a_format_settles_what_a_time_cannot_say() {
    let expected = "2024-04-06T13:05:00Z";
    assert_reads("time_format = 'mdy'", expected, &["4/6/24 1:05 PM", "04-06-2024 13:05", expected]);
    assert_reads("time_format = 'dmy'", expected, &["06/04/2024 13:05"]);
    assert_reads("time_format = 'excel'", expected, &["45388.545138889", "45388,545138889"]);
    assert_reads("time_format = '%Y-%d-%m %H:%M:%S'", expected, &["2024-06-04 13:05:00"]);
    assert_reads("time_format = 'ms'", "1970-01-01T00:00:01Z", &["1000"]);
}

#[test]
fn a_zone_applies_only_where_none_is_named() {
    let texts = ["2024-04-06 09:05:00", "6 Apr 2024 9:05", "2024-04-06T13:05:00Z", "1712408700"];
    assert_reads("timezone = 'America/New_York'", "2024-04-06T13:05:00Z", &texts);
}
