#[derive(clap::Args)]
pub(crate) struct ServerArgs {}

impl ServerArgs {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}

#[derive(clap::Args)]
pub(crate) struct ClientArgs {}

impl ClientArgs {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
