//! `weftls ca`.

mod init;
mod issuing;
mod limits;
mod options;
mod outside;
mod records;
mod report;
mod revoking;
mod rotation;
mod serve;
mod tokens;

use clap::Subcommand;

use crate::console::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Make a root: writes DIR/ca.crt and DIR/ca.key
    Init(init::Init),
    /// Make a key and a certificate: writes tls.crt, tls.key and ca.crt
    Issue(issuing::Issue),
    /// Make a CA under this one, so that the root's key can stay offline
    Intermediate(issuing::Intermediate),
    /// Make a key and a signing request where the key will be used: writes tls.key and tls.csr
    Csr(issuing::Csr),
    /// Sign a request: writes tls.crt and ca.crt
    Sign(issuing::Sign),
    /// Make a CA's key, and a request for an outside CA to sign: writes DIR/ca.key and DIR/ca.csr
    Request(outside::Request),
    /// Install an outside CA's answer to that request: writes DIR/ca.crt
    Install(outside::Install),
    /// Sign an outside CA's request to be an intermediate under this one
    SignIntermediate(outside::SignIntermediate),
    /// Extend a certificate in place, keeping its key and names
    Renew(issuing::Renew),
    /// Issue and renew certificates over the network (EST)
    Serve(Box<serve::Serve>),
    /// Print a new token, with which a host can join
    Token(tokens::Create),
    /// List the tokens
    Tokens(tokens::List),
    /// End a token before it expires
    Withdraw(tokens::Withdraw),
    /// Print what identifies this CA, for --ca-fingerprint
    Fingerprint(tokens::Identify),
    /// Revoke certificates and rewrite DIR/ca.crl
    Revoke(revoking::Revoke),
    /// Keep a name from joining and renewing, lift that, or list such bars
    Bar(revoking::Bars),
    /// Sign DIR/ca.crl afresh
    Crl(revoking::Crl),
    /// List the certificates that this CA has issued
    List(records::List),
    /// Remove the records of expired certificates and tokens
    Prune(records::Prune),
    /// Move the records of DIR into a --store
    Migrate(records::Migrate),
    /// After a restore from a backup, take back the hosts that have joined or renewed since
    Recover(records::Recover),
    /// Move a --store to the present format, once no replica runs 0.1.1
    Upgrade(records::Upgrade),
    /// As the old root, vouch for a new one
    Link(rotation::Link),
    /// Hand out a new root to the fleet, ahead of its use
    Announce(rotation::Announce),
    /// Issue with the key of another CA from now on, and keep the records
    Rotate(rotation::Rotate),
    /// Delete the keys that rotations have replaced, and stop serving their roots
    Retire(rotation::Retire),
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let report = match self.command {
            Command::Init(command) => command.run(),
            Command::Issue(command) => command.run(),
            Command::Intermediate(command) => command.run(),
            Command::Csr(command) => command.run(),
            Command::Sign(command) => command.run(),
            Command::Request(command) => command.run(),
            Command::Install(command) => command.run(),
            Command::SignIntermediate(command) => command.run(),
            Command::Renew(command) => command.run(),
            Command::Serve(command) => return command.run(),
            Command::Token(command) => command.run(),
            Command::Tokens(command) => command.run(),
            Command::Withdraw(command) => command.run(),
            Command::Fingerprint(command) => command.run(),
            Command::Revoke(command) => command.run(),
            Command::Bar(command) => command.run(),
            Command::Crl(command) => command.run(),
            Command::List(command) => command.run(),
            Command::Prune(command) => command.run(),
            Command::Migrate(command) => command.run(),
            Command::Recover(command) => command.run(),
            Command::Upgrade(command) => command.run(),
            Command::Link(command) => command.run(),
            Command::Announce(command) => command.run(),
            Command::Rotate(command) => command.run(),
            Command::Retire(command) => command.run(),
        }?;
        print(&report)
    }
}
