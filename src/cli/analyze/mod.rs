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
use super::output::{json, print};
use super::progress::with_bar;
use crate::batch::{self, Answer, Limits, Request, Source};
use crate::clickhouse::Events;
use crate::files::Files;
use crate::model::Funnel;

#[derive(Debug, clap::Args)]
#[command(after_help = "With no funnel, it lists the event types and fields that the files hold.")]
pub struct Args {
    /// Files, folders, globs, `-` for standard input, or s3://, gs:// and az:// URLs.
    #[arg(required_unless_present = "clickhouse", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Read clickhouse.events_table of --config, in place of files.
    #[arg(long, requires = "config", conflicts_with = "paths")]
    clickhouse: bool,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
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
enum Format {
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
    let ask = |funnel: &Funnel, request: &Request, source: &dyn Source| {
        with_bar(|| limits.progress.share_done(), || batch::answer(funnel, request, source, &limits, crate::now()))
    };
    if args.clickhouse {
        super::logging::start(Default::default(), "warn");
        let table = Events::new(&config.clickhouse, &settings)?.context("--config sets no clickhouse.events_table")?;
        let (funnel, request) = question.context("--clickhouse needs --steps or --funnels")?.finish()?;
        return show(&funnel, request.query().segment_fields(), ask(&funnel, &request, &table)?, args.format);
    }
    let Some(mut question) = question else {
        let listing = Listing::of(Files::open(&args.paths, &settings)?, limits.threads)?;
        return print(&listing.warnings, |out| match args.format {
            Format::Table => table::listing(&listing, out),
            Format::Json => json(&listing, out),
            Format::Csv => csv::listing(&listing, out),
        });
    };
    let files = Files::open(&args.paths, &settings)?;
    let tenant_guessed = question.choose_tenant(&files)?;
    let (funnel, request) = question.finish()?;
    let source = FileSource::new(files, &funnel, request.query(), tenant_guessed);
    let mut answer = ask(&funnel, &request, &source)?;
    answer.warnings_mut().splice(..0, source.warnings());
    show(&funnel, request.query().segment_fields(), answer, args.format)
}

fn show(funnel: &Funnel, segment_by: &[String], mut answer: Answer, format: Format) -> Result<()> {
    print(&answer.warnings_mut().clone(), |out| match (format, &answer) {
        (Format::Json, _) => json(&answer, out),
        (Format::Table, Answer::Funnel(response)) => table::funnel(funnel, segment_by, response, out),
        (Format::Table, Answer::Who(people)) => table::people(people, out),
        (Format::Table, Answer::Journeys(paths)) => table::paths(paths, out),
        (Format::Csv, Answer::Funnel(response)) => csv::funnel(segment_by, response, out),
        (Format::Csv, Answer::Who(people)) => people.write_csv(out),
        (Format::Csv, Answer::Journeys(paths)) => csv::paths(paths, out),
    })
}
