//! `funneld analyze`.

mod csv;
mod listing;
mod question;
mod source;
mod table;

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use listing::Listing;
use question::QuestionArgs;
use source::FileSource;

use super::config::ConfigArgs;
use super::mapping::MappingArgs;
use super::output::{json, print, say_fields_taken};
use super::progress::with_bar;
use crate::batch::{self, Answer, Limits, Request, ScanSource};
use crate::clickhouse::Events;
use crate::files::Files;
use crate::model::Funnel;
use crate::rollup::Response;

#[derive(Debug, clap::Args)]
#[command(after_help = "With no funnel, it lists the event types and fields that the files hold.")]
pub struct Args {
    /// Files, folders, globs, `-` for standard input, or s3://, gs:// and az:// URLs.
    #[arg(required_unless_present = "clickhouse", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read clickhouse.events_table of --config, in place of files.
    #[arg(long, requires = "config", conflicts_with = "paths")]
    clickhouse: bool,
    #[arg(long, value_enum, default_value_t = AnswerFormat::Table)]
    format: AnswerFormat,
    /// A TOML file of settings, for its [events] and [clickhouse].
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How much to hold in memory before spilling to the temporary folder [default: 1GiB].
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    #[command(flatten)]
    question: QuestionArgs,
    #[command(flatten)]
    mapping: MappingArgs,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum AnswerFormat {
    Table,
    Json,
    Csv,
}

pub fn run(args: Args) -> Result<()> {
    let config = ConfigArgs { config: args.config, ..ConfigArgs::default() }.load()?;
    let mut settings = config.events;
    args.mapping.apply(&mut settings);
    let mut limits = Limits::default();
    limits.memory = args.memory.map_or(limits.memory, |size| size.as_u64() as usize);
    limits.threads = args.threads.map_or(limits.threads, usize::from);

    let question = args.question.read(&settings)?;
    let ask = |funnel: &Funnel, request: &Request, source: &dyn ScanSource| {
        with_bar(|| limits.progress.share_done(), || batch::answer(funnel, request, source, &limits, crate::now()))
    };
    if args.clickhouse {
        super::logging::start(Default::default(), "warn");
        let table = Events::new(&config.clickhouse, &settings)?.context("--config sets no clickhouse.events_table")?;
        let (funnel, request) = question.context("--clickhouse needs --steps or --funnels")?.finish()?;
        return show(&funnel, request.query().segment_fields(), ask(&funnel, &request, &table)?, args.format);
    }
    let Some(mut question) = question else {
        let files = Files::open(&args.paths, &settings)?;
        say_fields_taken(&files);
        let listing = Listing::of(files, limits.threads)?;
        return print(&listing.warnings, |out| match args.format {
            AnswerFormat::Table => table::listing(&listing, out),
            AnswerFormat::Json => json(&listing, out),
            AnswerFormat::Csv => csv::listing(&listing, out),
        });
    };
    let files = Files::open_for(&args.paths, &settings, question.event_types()?)?;
    say_fields_taken(&files);
    let tenant_guessed = question.choose_tenant(&files)?;
    let (funnel, request) = question.finish()?;
    let source = FileSource::new(files, &funnel, request.query(), tenant_guessed);
    let mut answer = ask(&funnel, &request, &source)?;
    answer.warnings_mut().splice(..0, source.warnings());
    show(&funnel, request.query().segment_fields(), answer, args.format)
}

fn show(funnel: &Funnel, segment_by: &[String], mut answer: Answer, format: AnswerFormat) -> Result<()> {
    if let Answer::Funnel(response) = &mut answer {
        warn_of_empty_segments(segment_by, response);
    }
    print(&answer.warnings_mut().clone(), |out| match (format, &answer) {
        (AnswerFormat::Json, _) => json(&answer, out),
        (AnswerFormat::Table, Answer::Funnel(response)) => table::funnel(funnel, segment_by, response, out),
        (AnswerFormat::Table, Answer::Who(people)) => table::people(people, out),
        (AnswerFormat::Table, Answer::Journeys(paths)) => table::paths(paths, out),
        (AnswerFormat::Csv, Answer::Funnel(response)) => csv::funnel(segment_by, response, out),
        (AnswerFormat::Csv, Answer::Who(people)) => people.write_csv(out),
        (AnswerFormat::Csv, Answer::Journeys(paths)) => csv::paths(paths, out),
    })
}

/// Segments read the entry event. A field that only later events have, such as a price, puts everyone in one segment.
fn warn_of_empty_segments(segment_by: &[String], response: &mut Response) {
    for field in segment_by {
        let is_empty = response.segments.iter().all(|segment| segment.labels.get(field).is_some_and(Option::is_none));
        let is_said = response.warnings.iter().any(|warning| warning.contains(&format!("{field:?} was never seen")));
        if is_empty && !is_said && !response.segments.is_empty() {
            response
                .warnings
                .push(format!("The field {field:?} has no text on any entry event, which is what segments read."));
        }
    }
}
