//! Which of the shared flags each command's `--help` shows, and in what order.
//!
//! Every command that reads the configuration takes all of its flags, so that one set of arguments serves them all.

use clap::{Arg, Args, Command};

use super::{config::ConfigArgs, mapping::MappingArgs};

const STORE: &[&str] = &["config", "store", "state-dir"];
const SOURCE: &[&str] = &["brokers", "topic", "events", "funnels", "redis"];
const MORE_OF_KAFKA: &[&str] = &["group", "X"];

/// The shared flags that mean something to a command.
struct SharedFlags {
    /// Those that come first, in this order.
    usual: Vec<&'static str>,
    /// `None` for all the others.
    rare: Option<Vec<&'static str>>,
    reads_events: bool,
}

fn shared_flags(command: &str) -> Option<SharedFlags> {
    let (usual, rare, reads_events) = match command {
        "run" => ([SOURCE, STORE, &["listen", "no-history"]].concat(), None, true),
        "check" => ([SOURCE, STORE].concat(), Some([MORE_OF_KAFKA, &["retention"]].concat()), true),
        "import" => (STORE.to_vec(), Some(Vec::new()), true),
        "inspect" => ([&["events", "funnels"], STORE].concat(), Some(Vec::new()), true),
        "checkpoints" | "restore" => (STORE.to_vec(), Some(Vec::new()), false),
        _ => return None,
    };
    Some(SharedFlags { usual, rare, reads_events })
}

/// Arranges the help of each subcommand.
pub fn arrange(root: Command) -> Command {
    let config = flags_of::<ConfigArgs>();
    let mapping = flags_of::<MappingArgs>();
    root.mut_subcommands(|command| {
        let Some(shared) = shared_flags(command.get_name()) else { return command };
        // The own flags of `run` accept losses, and are the rarest of all.
        let own_are_rare = command.get_name() == "run";
        command.mut_args(|arg| {
            let flag = flag_of(&arg);
            let is_rare = shared.rare.as_ref().is_none_or(|rare| rare.contains(&flag.as_str()));
            if mapping.contains(&flag) {
                arg.hide(!shared.reads_events)
            } else if let Some(at) = shared.usual.iter().position(|usual| *usual == flag) {
                arg.display_order(100 + at)
            } else if config.contains(&flag) {
                arg.help_heading("Less usual").hide(!is_rare)
            } else if own_are_rare {
                arg.help_heading("Less usual").display_order(500)
            } else {
                arg
            }
        })
    })
}

fn flags_of<A: Args>() -> Vec<String> {
    A::augment_args(Command::new("")).get_arguments().map(flag_of).collect()
}

fn flag_of(arg: &Arg) -> String {
    arg.get_long().map(str::to_owned).or(arg.get_short().map(String::from)).unwrap_or_default()
}
