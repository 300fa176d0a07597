//! The `manifests` subcommand, and how it comes to take the flags of the program around it.

use std::{ffi::OsString, iter, path::PathBuf};

use clap::{Arg, Args, Command, Subcommand, ValueEnum};

use crate::object::Gvk;

const NAME: &str = "manifests";

#[derive(Clone, Debug, Subcommand)]
#[command(about = None, long_about = None)]
pub(crate) enum Task {
    /// Print everything that installs this operator, without connecting to a cluster
    #[command(
        long_flag_alias = NAME,
        after_help = "It also takes every flag that running takes. Those shape the roles and become the Deployment's arguments."
    )]
    Manifests(Options),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    /// One stream for kubectl apply
    Yaml,
    /// A kustomization, with a file for each object
    Kustomize,
    /// A chart, which installs into its release's namespace
    Helm,
}

#[derive(Clone, Debug, Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The operator's image [default: localhost/<operator>:dev]
    #[arg(long, value_name = "IMAGE", value_parser = image)]
    pub image: Option<String>,

    /// The namespace to install into [default: <operator>-system]
    #[arg(long, value_name = "NAME")]
    pub install_namespace: Option<String>,

    /// Watch only the namespace that it is installed in, with a Role in place of a ClusterRole
    #[arg(long)]
    pub single_namespace: bool,

    /// How many Pods to run [default: 2 with webhooks, else 1]
    #[arg(long, value_name = "COUNT")]
    pub replicas: Option<u16>,

    /// Have cert-manager issue the webhooks' certificate, which the operator otherwise does itself
    #[arg(long)]
    pub cert_manager: bool,

    /// The resource of a kind that is named at run time, as in Cactus.v1.example.com=cacti
    #[arg(long, value_name = "KIND=PLURAL", value_parser = plural)]
    pub plural: Vec<(Gvk, String)>,

    /// A kind that is named at run time and has no namespace, as in Tenant.v1.example.com
    #[arg(long, value_name = "KIND")]
    pub cluster_scoped: Vec<Gvk>,

    /// The form of the output
    #[arg(long, value_name = "FORMAT", default_value = "yaml")]
    pub format: Format,

    /// The version of the Helm chart
    #[arg(long, value_name = "VERSION", default_value = "0.1.0")]
    pub chart_version: String,

    /// Write files into this folder, and remove those of an earlier run that are no longer needed
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,

    /// Write nothing. Fail if the files in this folder are stale, and report breaking changes of CRDs
    #[arg(long, value_name = "FOLDER", conflicts_with = "out")]
    pub check: Option<PathBuf>,

    /// The flags for running, as [`hoist`] found them. Its first value only shows that it has looked.
    #[arg(long, hide = true)]
    pub run_with: Vec<String>,
}

fn image(text: &str) -> Result<String, &'static str> {
    let fits = !text.is_empty() && !text.contains(char::is_whitespace);
    fits.then(|| text.to_owned()).ok_or("use an image such as example.com/operator:1.0")
}

fn plural(text: &str) -> Result<(Gvk, String), String> {
    let (kind, plural) = text.split_once('=').ok_or("use Kind.version.group=plural")?;
    Ok((kind.parse().map_err(|error| format!("{error}"))?, plural.to_owned()))
}

fn find<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let is_named = |arg: &&Arg| match word.strip_prefix("--") {
        Some(long) => {
            let mut names = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
            names.any(|name| long.split('=').next() == Some(name))
        }
        None => arg.get_short().is_some_and(|short| word == format!("-{short}")),
    };
    command.get_arguments().find(is_named)
}

/// A flag with its value, as `--long=value` wherever that means the same.
fn take(arg: &Arg, word: &str, rest: &mut impl Iterator<Item = OsString>) -> Vec<OsString> {
    let count = arg.get_num_args().unwrap_or_default();
    let flag = arg.get_long().map_or(word.to_owned(), |long| format!("--{long}"));
    if let Some((_, value)) = word.split_once('=') {
        return vec![format!("{flag}={value}").into()];
    }
    let values: Vec<_> =
        rest.take(if arg.is_require_equals_set() { 0 } else { count.min_values() }).collect();
    match &values[..] {
        [value] if count.max_values() == 1 && !value.as_encoded_bytes().starts_with(b"--") => {
            vec![[format!("{flag}=").as_ref(), value.as_os_str()].into_iter().collect()]
        }
        _ => iter::once(flag.into()).chain(values).collect(),
    }
}

/// Moves the program's flags from behind `manifests` to before it, where the program's parser reads them,
/// and hands the subcommand a copy. A command line without that subcommand is returned as it is.
pub(crate) fn hoist(mut root: Command, args: Vec<OsString>) -> Vec<OsString> {
    if !args.iter().any(|arg| arg == NAME) {
        return args;
    }
    root.build();
    let (mut command, mut subcommand) = (&root, None);
    let (mut running, mut printing) = (Vec::new(), Vec::new());
    let mut rest = args.iter().skip(1).cloned();
    while let Some(next) = rest.next() {
        let word = next.to_str().unwrap_or_default();
        if word == "--" || word == "help" {
            return args;
        } else if let Some(arg) =
            subcommand.and_then(|own| find(own, word)).filter(|arg| !arg.is_global_set())
        {
            printing.extend(take(arg, word, &mut rest));
        } else if let Some(arg) = find(command, word) {
            running.extend(take(arg, word, &mut rest));
        } else {
            match command.find_subcommand(word).filter(|_| subcommand.is_none()) {
                Some(found) if word == NAME && find(found, "--run-with").is_some() => {
                    subcommand = Some(found)
                }
                // The parser then refuses it, and suggests the subcommand's flags.
                None if subcommand.is_some() && word.starts_with("--") => printing.push(next),
                found => {
                    command = found.unwrap_or(command);
                    running.push(next);
                }
            }
        }
    }
    if subcommand.is_none() {
        return args;
    }
    let copy = |arg: &OsString| ["--run-with=".as_ref(), arg.as_os_str()].into_iter().collect();
    let copies: Vec<OsString> = iter::once(&NAME.into()).chain(&running).map(copy).collect();
    // As a flag, so that one before it which takes many values does not take this too.
    let name = vec![format!("--{NAME}").into()];
    [args[..1].to_vec(), running, name, copies, printing].concat()
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;

    #[derive(Parser)]
    struct Program {
        #[arg(long)]
        image: String,
        #[arg(short, long, global = true)]
        verbose: bool,
        #[arg(long, num_args = 1..)]
        kinds: Vec<String>,
        #[command(subcommand)]
        task: Option<Task>,
    }

    #[test]
    fn a_program_keeps_its_own_flags_whatever_their_shape() {
        let line = "program --image manifests manifests -v --image operator --kinds a b";
        let program =
            Program::parse_from(hoist(Program::command(), line.split(' ').map(Into::into).collect()));
        let Some(Task::Manifests(options)) = program.task else { unreachable!() };
        assert!(program.verbose && program.image == "manifests" && program.kinds == ["a", "b"]);
        assert_eq!(options.image.unwrap(), "operator");
        assert_eq!(options.run_with[1..], ["--image=manifests", "--verbose", "--kinds", "a", "b"]);
    }
}
