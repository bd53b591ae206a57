//! The servers that both the tests and the measurements run. Each demands a client certificate.

use std::os::unix::fs::MetadataExt;

use crate::site::{Process, Site, free_port};

/// `wrapper` is a command to run it under, or nothing.
pub(crate) fn nginx(
    site: &Site,
    configuration: &str,
    wrapper: &str,
    workers: u8,
) -> (Process, u16) {
    let port = free_port();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = String::from_iter(folders.map(|name| format!("{name}_temp_path .;")));
    let user = if is_root(site) { "user root;" } else { "" };
    site.write(
        "nginx.conf",
        format!(
            "daemon off; pid nginx.pid; error_log stderr notice; worker_processes {workers}; {user}
            events {{}}
            http {{
                access_log off; {folders}
                ssl_client_certificate server/ca.crt; ssl_verify_client on;
                ssl_session_tickets off;
                server {{
                    listen 127.0.0.1:{port} ssl reuseport;
                    ssl_certificate server/tls.crt; ssl_certificate_key server/tls.key;
                    return 200 'server greets $ssl_client_s_dn';
                }}
                server {{
                    listen 127.0.0.1:{port} ssl; server_name other;
                    ssl_certificate other/tls.crt; ssl_certificate_key other/tls.key;
                    return 200 'other greets $ssl_client_s_dn';
                }}
            }}"
        ),
    );
    let folder = site.path("");
    let line = format!(
        "{wrapper} nginx -e stderr -p {} -c nginx.conf",
        folder.display()
    );
    (site.start(configuration, &line).listening_on(port), port)
}

pub(crate) fn postgres(site: &Site, configuration: &str) -> (Process, u16) {
    // It refuses to be root, and root's folders may be closed to everybody else.
    let disguise = if is_root(site) {
        "unshare --map-user=1000"
    } else {
        ""
    };
    let data = format!("data-{configuration}");
    site.run(
        "stock",
        &format!("{disguise} initdb --no-sync --auth trust -U client {data}"),
    );
    site.write(
        &format!("{data}/pg_hba.conf"),
        "hostssl all all 127.0.0.1/32 cert\n",
    );
    let port = free_port();
    let line = format!(
        "{disguise} postgres -D {data} -h 127.0.0.1 -p {port} --unix_socket_directories= --ssl=on
         --ssl_cert_file=../server/tls.crt --ssl_key_file=../server/tls.key --ssl_ca_file=../server/ca.crt"
    );
    let mut server = site.start(configuration, &line);
    server.wait_for(|it| it.output().find("ready to accept"));
    (server, port)
}

pub(crate) fn postgres_url(port: u16) -> String {
    format!(
        "postgresql://client@127.0.0.1:{port}/postgres?sslmode=verify-full&gssencmode=disable\
         &sslrootcert=client/ca.crt&sslcert=client/tls.crt&sslkey=client/tls.key"
    )
}

fn is_root(site: &Site) -> bool {
    site.path("").metadata().unwrap().uid() == 0
}
