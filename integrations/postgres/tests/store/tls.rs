use std::fs;

use turnstep_postgres::Store;

use crate::server::Postgres;

/// Makes `NAME.pem` and `NAME.key`, for the host `localhost`.
fn certify(server: &Postgres, name: &str, issuer: Option<&str>) {
    let mut line = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -keyout {name}.key -out {name}.pem"
    );
    if let Some(issuer) = issuer {
        line += &format!(" -CA {issuer}.pem -CAkey {issuer}.key");
        line += " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    }
    server.run("openssl", &line.split(' ').collect::<Vec<_>>());
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn each_sslmode_encrypts_and_verifies_as_it_says() {
    let server = Postgres::new();
    let outcome = async |host: &str, query: &str| {
        let query = query.replace("cert=", &format!("cert={}", server.path("").display()));
        let url =
            format!("postgres://test@{host}:{}/postgres?hostaddr=127.0.0.1&{query}", server.port);
        let Ok(store) = Store::connect(&url).await else { return "refused" };
        let ours = "SELECT FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl";
        if store.query(ours, &[]).await.unwrap().is_empty() { "plain" } else { "encrypted" }
    };
    assert_eq!(outcome("localhost", "").await, "plain");
    assert_eq!(outcome("localhost", "sslmode=require").await, "refused");

    for (name, issuer) in [("ours", None), ("other", None), ("server", Some("ours"))] {
        certify(&server, name, issuer);
    }
    let from_windows = format!("\u{feff}{}", fs::read_to_string(server.path("ours.pem")).unwrap());
    let units = from_windows.replace('\n', "\r\n");
    let bytes: Vec<_> = units.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(server.path("windows.pem"), bytes).unwrap();
    server.configure("ssl = on\nssl_cert_file = '../server.pem'\nssl_key_file = '../server.key'");
    server.crash();
    server.start();
    for (host, query, expected) in [
        ("localhost", "sslmode=disable", "plain"),
        ("elsewhere", "", "encrypted"),
        ("elsewhere", "sslmode=require&application_name=test", "encrypted"),
        ("localhost", "sslmode=require&sslrootcert=other.pem", "refused"),
        ("elsewhere", "sslmode=verify-ca&sslrootcert=ours.pem", "encrypted"),
        ("localhost", "sslmode=verify-ca&sslrootcert=other.pem", "refused"),
        ("localhost", "sslmode=verify-full&sslrootcert=ours.pem", "encrypted"),
        ("localhost", "sslmode=verify-full&sslrootcert=windows.pem", "encrypted"),
        ("elsewhere", "sslmode=verify-full&sslrootcert=ours.pem", "refused"),
        ("localhost", "sslmode=verify-full", "refused"),
        ("localhost", "sslmode=verify-full&sslrootcert=missing.pem", "refused"),
    ] {
        assert_eq!(outcome(host, query).await, expected, "{host} {query}");
    }
}
