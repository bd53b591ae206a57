#[derive(clap::Args)]
pub(crate) struct Args {}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<super::report::Report> {
        anyhow::bail!("this command is not built yet")
    }
}
