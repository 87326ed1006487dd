//! One table, saved in the ways that people, Windows and spreadsheets save it.

use crate::rig::{SHOP, STEPS, analyze};

fn each_row(change: impl Fn(&str) -> String) -> String {
    SHOP.lines().map(|row| change(row) + "\n").collect()
}

fn with_dates(spell: impl Fn(&str) -> String) -> String {
    ["06", "07", "13"].iter().fold(SHOP.to_owned(), |text, day| text.replace(&format!("2024-04-{day}"), &spell(day)))
}

#[test]
fn ordinary_files_give_the_same_answer() {
    let header = SHOP.lines().next().unwrap();
    let mut ways = [
        SHOP.replace('\n', "\r\n"),
        SHOP.replace('\n', "\r"),
        SHOP.trim_end().to_owned(),
        format!("\u{feff}{SHOP}\n \n,,,\n"),
        SHOP.replace(',', ";"),
        SHOP.replace(',', "\t"),
        SHOP.replace(',', " | "),
        format!("sep=;\n{}", SHOP.replace(',', ";")),
        format!("Events by user\nExported,2024-05-01\n\n{SHOP}"),
        SHOP.replace(header, "User ID ,EventName,TIME,Plan"),
        SHOP.replace("bo,view", &format!("{header}\nbo,view")),
        SHOP.replace("free", "\"a \"\"free\"\",\nplan\""),
        SHOP.replace("free", "5\" disk"),
        SHOP.replace("timestamp", "Created At"),
        each_row(|row| format!("{row},2020-01-01"))
            .replacen("2020-01-01", "created_at", 1)
            .replace("timestamp", "received_at"),
        SHOP.replace("2024-04-06 ", "2024-04-06,")
            .replace("07 ", "07,")
            .replace("13 ", "13,")
            .replace("timestamp", "date,time"),
        each_row(|row| format!("\"{}\"", row.replace(',', "\", \""))),
        each_row(|row| format!("{row},")),
        each_row(|row| row.rsplit(',').collect::<Vec<_>>().join(",")),
        SHOP.replace("plan", "properties").replace(",pro\n", ",\"{\"\"plan\"\": \"\"pro\"\"}\"\n"),
        with_dates(|day| format!("{day}/04/2024")),
        with_dates(|day| format!("4/{day}/24")),
        with_dates(|day| format!("{day} Apr 2024")),
    ]
    .map(String::into_bytes)
    .to_vec();
    ways.push(format!("\u{feff}{}", SHOP.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect());
    for way in ways {
        let (outcome, shown) = (analyze(&way, &format!("{STEPS} --filter plan=pro")), String::from_utf8_lossy(&way));
        assert!(outcome.ok && !outcome.stderr.contains("warning"), "{shown}{}", outcome.stderr);
        assert_eq!(outcome.users(), [2, 1, 1], "{shown}");
        assert_eq!(outcome.json()["as_of"], "2024-04-13T09:06:00Z", "{shown}");
    }
}

#[test]
fn a_file_without_a_header_takes_column_numbers() {
    let rows = SHOP.split_once('\n').unwrap().1;
    analyze(rows, STEPS).assert_refused("no header, so give column numbers, from 1, with --user-field");
    let numbers = format!("{STEPS} --user-field 1 --event-field 2 --time-field 3");
    assert_eq!(analyze(rows, &format!("{numbers} --filter 4=pro")).users(), [2, 1, 1]);
    let with_header = analyze(format!("wer,was,wann,tarif\n{rows}"), &numbers);
    assert_eq!(with_header.users(), [3, 2, 1]);
    with_header.assert_no_warning();
}

#[test]
fn unknown_columns_are_listed_with_the_flag_to_use() {
    let renamed = SHOP.replace("user_id", "Kunde");
    analyze(&renamed, STEPS).assert_refused("Found: Kunde, event_type, timestamp, plan. Name yours with --user-field");
    analyze(&renamed, &format!("{STEPS} --user-field client")).assert_refused("no column is named \"client\"");
    assert_eq!(analyze(&renamed, &format!("{STEPS} --user-field kunde")).users(), [3, 2, 1]);
}

#[test]
fn what_is_ambiguous_or_spoiled_is_not_guessed() {
    let early = with_dates(|day| format!("{}/04/2024", day.replace("13", "12")));
    analyze(&early, STEPS)
        .assert_refused("\"06/04/2024 10:00:00\" may have the day or the month first: give --time-format");
    assert_eq!(analyze(&early, &format!("{STEPS} --time-format dmy")).users(), [3, 2, 1]);
    analyze("user,event,time\nu,view,45388.5\n", STEPS).assert_refused("--time-format excel");
    analyze(SHOP.replace("ana", "1.51592E+18"), STEPS).assert_refused("a spreadsheet has rounded the ids");
    analyze(SHOP.replace("plan", "user_id"), STEPS).assert_refused("two columns are named \"user_id\"");
    analyze(b"\xd0\xcf\x11\xe0", STEPS).assert_refused("save it as xlsx or CSV");
}

#[test]
fn numbers_are_read_as_the_spreadsheet_meant_them() {
    let over_100 = |separator: &str, prices: [&str; 3]| {
        let row =
            |(user, price)| format!("{user},view,2024-04-06,").replace(',', separator) + &format!("\"{price}\"\n");
        let rows: String = ["ana", "bo", "cy"].into_iter().zip(prices).map(row).collect();
        analyze("user,event,time,price\n".replace(',', separator) + &rows, &format!("{STEPS} --filter price>100"))
    };
    assert_eq!(over_100(";", ["12,5", "1.026", "1\u{a0}234,5"]).users()[0], 2);
    assert_eq!(over_100(";", ["1,250", "100,001", "n/a"]).users()[0], 1);
    assert_eq!(over_100(",", ["1,250", "1.026", "1,234.5"]).users()[0], 2);
    over_100("\t", ["1,250", "1", "2"]).assert_refused("\"1,250\", which fail numeric filters");
    over_100(",", ["$120", "1", "2"]).assert_refused("write them like 1234.5");
}

#[test]
fn a_bad_row_spoils_only_itself_and_is_shown() {
    let rows: [(&[u8], _); 4] = [
        (b"di,view,2024-04-06,one,too many", "too many cells"),
        (b"di,\"view,2024-04-06,pro", "stray quote"),
        (b"Jos\xe9,view,2024-04-06,pro", "or give --encoding"),
        (b"\\N,view,2024-04-06,pro", "no_user"),
    ];
    let (before, after) = SHOP.split_at(SHOP.find("bo,view").unwrap());
    for (row, cause) in rows {
        for after in [after.to_owned(), after.replace("help", "\"help\"")] {
            let outcome = analyze([before.as_bytes(), row, b"\n", after.as_bytes()].concat(), STEPS);
            assert_eq!(outcome.users(), [3, 2, 1], "{}", outcome.stderr);
            for part in ["Rejected 1 of 9", "line 5 of", cause] {
                assert!(outcome.stderr.contains(part), "{}", outcome.stderr);
            }
        }
    }
    analyze(SHOP.replace("2024-04-0", "day "), STEPS).assert_refused("Rejected 5 of 8 as bad_time");
}
