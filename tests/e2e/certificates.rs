//! The certificates and keys that clusters have are accepted, and those that kubectl distrusts are refused.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::support::Expect::{Prints, Refused};
use crate::support::*;

const GET: &str = "get --raw /probe";
const WORKS: Expect = Prints("reached");
const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "ec -pkeyopt ec_paramgen_curve:P-521";
const CA: &str = "basicConstraints=critical,CA:TRUE";
const HERE: &str = "subjectAltName=IP:127.0.0.1";

/// A certificate to be made: openssl's name for its key, flags for its signing, and its extensions.
#[derive(Clone, Copy, Debug)]
struct Link<'a> {
    key: &'a str,
    signing: &'a str,
    extensions: &'a [&'a str],
}

/// With no extensions, it is of version 1.
fn link<'a>(extensions: &'a [&'a str]) -> Link<'a> {
    Link { key: P256, signing: "", extensions }
}

/// Each link signs the next. The first is the root, and the last is the server.
fn chain(links: &[Link<'_>]) -> Pki {
    let files = Scratch::new();
    for (n, Link { key, signing, extensions }) in links.iter().enumerate() {
        let signer = if n == 0 { "-key 0.key".into() } else { format!("-CA {0}.crt -CAkey {0}.key", n - 1) };
        let extensions = match extensions {
            [] => String::new(),
            _ => format!("-extfile {}", files.write("extensions", extensions.join("\n"))),
        };
        let script = format!(
            "cd {}; openssl req -new -newkey {key} -nodes -subj /CN=link-{n} -keyout {n}.key -out request; \
             openssl x509 -req -in request {signer} {extensions} {signing} -out {n}.crt",
            files.path("")
        );
        tool("sh -ec").arg(script).ok();
    }
    let last = links.len() - 1;
    let served = (last.min(1)..=last).rev().map(|n| files.read(&format!("{n}.crt"))).collect();
    Pki { ca: files.read("0.crt"), certificate: served, key: files.read(&format!("{last}.key")) }
}

fn serve(pki: &Pki) -> StandIn {
    StandIn::start_with(pki, &["h2"], |_| full(200, "reached"))
}

fn reach(upstream: &StandIn, cluster: Value, expect: Expect<'_>) -> Option<String> {
    both_ways(&upstream.kubeconfig(cluster, json!({"token": "t"})), "", GET, expect)
}

fn compare(rows: &[(&[Link<'_>], Expect<'_>)]) {
    assert_no_row_departs(
        rows.iter()
            .map(|(links, expect)| (format!("{links:?}"), reach(&serve(&chain(links)), json!({}), *expect))),
    );
}

#[test]
fn the_same_algorithms_are_accepted() {
    let (root, server) = (link(&[CA]), link(&[HERE]));
    let rsa = Link { key: "rsa:2048", ..root };
    let pss = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest";
    compare(&[
        (&[root, Link { signing: "-sha512", ..server }], WORKS),
        (&[Link { key: P521, ..root }, Link { key: P521, ..server }], WORKS),
        (&[Link { key: "ed25519", ..root }, Link { key: "ed25519", ..server }], WORKS),
        (&[rsa, Link { key: "rsa:2048", signing: pss, ..server }], WORKS),
        (&[Link { signing: "-sha1", ..rsa }, server], WORKS),
        (&[rsa, Link { signing: "-sha1", ..server }], Refused("SHA-1")),
    ]);
}

#[test]
fn the_same_servers_are_accepted() {
    let root = link(&[CA]);
    compare(&[
        (&[link(&[HERE, CA])], WORKS),
        (&[link(&[HERE])], WORKS),
        (&[link(&["subjectAltName=IP:127.0.0.2", CA])], Refused("not valid for name")),
        (&[root, link(&[HERE, "extendedKeyUsage=clientAuth"])], Refused("serverAuth")),
        (&[root, link(&[HERE, "1.2.3.4=critical,ASN1:NULL"])], Refused("unknown critical extension")),
        (&[root, link(&["subjectAltName=DNS:127.0.0.1"])], Refused("not valid for name")),
        (&[root, link(&[])], Refused("no subjectAltName")),
    ]);
}

#[test]
fn the_same_authorities_are_accepted() {
    let (root, server) = (link(&[CA]), link(&[HERE]));
    let last_authority = link(&["basicConstraints=CA:TRUE,pathlen:0"]);
    let named = link(&["subjectAltName=IP:127.0.0.1,DNS:api.other.test"]);
    compare(&[
        (&[link(&[]), server], WORKS),
        (&[root, last_authority, server], WORKS),
        (&[last_authority, root, server], Refused("path length")),
        (&[root, link(&[]), server], Refused("version 3")),
        (&[root, server, server], Refused("not marked as a CA")),
        (&[link(&["basicConstraints=CA:FALSE"]), server], Refused("not marked as a CA")),
        (&[link(&[CA, "keyUsage=digitalSignature"]), server], Refused("keyCertSign")),
        (&[link(&[CA, "extendedKeyUsage=clientAuth"]), server], Refused("serverAuth")),
        (&[link(&[CA, "1.2.3.4=critical,ASN1:NULL"]), server], Refused("unknown critical extension")),
        (&[link(&[CA, "1.2.3.4=ASN1:NULL"]), server], WORKS),
        (&[link(&[CA, "nameConstraints=critical,permitted;IP:127.0.0.0/255.0.0.0"]), named], WORKS),
        (
            &[link(&[CA, "nameConstraints=excluded;IP:127.0.0.0/255.0.0.0"]), server],
            Refused("name constraints"),
        ),
        (&[link(&[CA, "nameConstraints=permitted;DNS:other.test"]), root, named], WORKS),
        (&[link(&[CA, "nameConstraints=permitted;DNS:mine.test"]), root, named], Refused("name constraints")),
    ]);
}

/// Modelled on what each one's installer issues: the keys, the extensions and the number of authorities.
#[test]
fn the_chains_of_common_distributions_are_accepted() {
    let rsa = |extensions| Link { key: "rsa:2048", ..link(extensions) };
    let signs = "keyUsage=critical,digitalSignature,keyEncipherment,keyCertSign";
    let (usage, no_ca) =
        ("keyUsage=critical,digitalSignature,keyEncipherment", "basicConstraints=critical,CA:FALSE");
    let (serves, both) = ("extendedKeyUsage=serverAuth", "extendedKeyUsage=serverAuth,clientAuth");
    let names = "subjectAltName=DNS:kubernetes,DNS:kubernetes.default.svc,IP:10.96.0.1,IP:::1,IP:127.0.0.1";
    let (ca, server) = ([CA, signs], [names, usage, no_ca, serves]);
    let (named_ca, ca_with_purposes) = ([CA, signs, "subjectAltName=DNS:kubernetes"], [CA, signs, both]);
    let (gke_ca, server_and_client) = ([CA, "keyUsage=critical,keyCertSign"], [names, usage, no_ca, both]);
    let microk8s = [
        names,
        "authorityKeyIdentifier=keyid,issuer:always",
        "basicConstraints=CA:FALSE",
        "keyUsage=keyEncipherment,dataEncipherment,digitalSignature",
        both,
    ];
    let teleport =
        ["subjectAltName=DNS:*.teleport.cluster.local,DNS:*.local,DNS:kube.127.0.0.1,IP:127.0.0.1", both];
    let public = [
        names,
        usage,
        no_ca,
        both,
        "certificatePolicies=2.23.140.1.2.1",
        "crlDistributionPoints=URI:http://a.test/1",
    ];
    let last_ca = [
        "basicConstraints=critical,CA:TRUE,pathlen:0",
        "keyUsage=critical,digitalSignature,keyCertSign,cRLSign",
        both,
    ];
    let pinned = [CA, signs, HERE];
    let rows: [(_, &[Link<'_>]); 10] = [
        ("kubeadm, kind, EKS", &[rsa(&named_ca), rsa(&server)]),
        ("k3s, Rancher", &[link(&ca), link(&server)]),
        ("minikube", &[rsa(&ca_with_purposes), rsa(&server_and_client)]),
        ("microk8s", &[rsa(&[CA]), rsa(&microk8s)]),
        ("GKE", &[Link { key: "rsa:3072", ..link(&gke_ca) }, rsa(&server)]),
        ("AKS", &[Link { key: "rsa:4096", ..link(&ca) }, rsa(&server)]),
        ("OpenShift", &[rsa(&ca), rsa(&ca), rsa(&server)]),
        ("Teleport", &[rsa(&ca), rsa(&teleport)]),
        ("Teleport's local proxy", &[link(&pinned)]),
        ("Rancher behind a public authority", &[rsa(&ca), link(&last_ca), link(&public)]),
    ];
    assert_no_row_departs(
        rows.map(|(row, links)| (row.into(), reach(&serve(&chain(links)), json!({}), WORKS))),
    );
}

/// Through the proxy alone, since kubectl takes most of them.
#[test]
fn a_certificate_that_no_cluster_has_is_refused_with_its_cause() {
    let (root, server) = (link(&[CA]), link(&[HERE]));
    let many = |item: &dyn Fn(usize) -> String| (0..600).map(item).collect::<Vec<_>>().join(",");
    let constraints = format!("nameConstraints={}", many(&|n| format!("excluded;DNS:{n}.bad.test")));
    let names = format!("{HERE},{}", many(&|n| format!("DNS:{n}.good.test")));
    let no_loopback = [CA, "nameConstraints=excluded;IP:127.0.0.0/255.0.0.0"];
    let (constrained, named) = ([CA, &constraints], [names.as_str()]);
    let rows: [(&[Link<'_>], _); 6] = [
        (&[root, link(&[HERE, CA])], "is marked as a CA"),
        (&[root, link(&[HERE, "extendedKeyUsage=anyExtendedKeyUsage"])], "serverAuth"),
        (&[root, link(&[HERE, "certificatePolicies=critical,1.2.3"])], "critical extension"),
        (
            &[link(&no_loopback), link(&["subjectAltName=IP:::ffff:127.0.0.1"])],
            "but for [\"::ffff:127.0.0.1\"]",
        ),
        (&[link(&constrained), link(&named)], "too many names and name constraints"),
        (&[&[root; 8][..], &[server]].concat(), "too many issuers"),
    ];
    for (links, cause) in rows {
        let upstream = serve(&chain(links));
        let reply = upstream.proxy("").client.get("/probe");
        assert_has(&reply.status(503), cause);
    }
}

/// The server is openssl's, since rustls would not take such a name from kubectl either.
#[test]
fn a_server_name_that_only_go_takes_is_checked_as_in_kubectl() {
    let names =
        "subjectAltName=DNS:kube.127.0.0.1,DNS:*.10.0.0.1,DNS:*.local,DNS:api-.test,DNS:node.0x1f,IP:::1";
    let pki = chain(&[link(&[CA]), link(&[names])]);
    let writer = serve(&pki);
    let (files, pair) = (&writer.files, format!("{}{}", pki.certificate, pki.key));
    files.write("pair", pair);
    files.write("probe", "reached");
    let script = format!("cd {}; exec openssl s_server -accept 127.0.0.1:0 -WWW -cert pair", files.path(""));
    let server = tool("sh -ec").arg(script).spawn();
    let at = eventually("it listens", || {
        Some(server.stdout().split_once("ACCEPT ")?.1.split_once('\n')?.0.to_owned())
    });
    let rows = [
        ("kube.127.0.0.1", WORKS),
        ("KUBE.127.0.0.1.", WORKS),
        ("kube.10.0.0.1", WORKS),
        ("api.local", WORKS),
        ("api-.test", WORKS),
        ("node.0x1f", WORKS),
        ("[::1]", WORKS),
        ("kube.127.0.0.2", Refused("not valid for name")),
        ("kube.127.0.0.1.invalid", Refused("not valid for name")),
    ];
    assert_no_row_departs(rows.map(|(name, expect)| {
        (
            name.into(),
            reach(&writer, json!({"server": format!("https://{at}"), "tls-server-name": name}), expect),
        )
    }));
}

#[test]
fn a_renewed_root_is_found_beside_its_expired_self() {
    let key = KeyPair::generate().unwrap();
    let until = |year| {
        let mut root = CertificateParams::default();
        (root.is_ca, root.not_after) =
            (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(year, 12, 31));
        root.distinguished_name.push(DnType::CommonName, "renewed CA");
        CertifiedIssuer::self_signed(root, &key).unwrap()
    };
    let (old, new, own) = (until(2001), until(9999), KeyPair::generate().unwrap());
    let server = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&own, &old).unwrap();
    let pki = Pki { ca: old.pem() + &new.pem(), certificate: server.pem(), key: own.serialize_pem() };
    assert_eq!(reach(&serve(&pki), json!({}), WORKS), None);
}

/// The years are those in which the root and the server expire.
fn dated(root_until: i32, server_until: i32) -> Pki {
    let mut root = CertificateParams::default();
    (root.is_ca, root.not_after) =
        (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(root_until, 1, 1));
    root.distinguished_name.push(DnType::CommonName, "dated CA");
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let (mut server, key) =
        (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
    server.not_after = date_time_ymd(server_until, 1, 1);
    Pki {
        ca: root.pem(),
        certificate: server.signed_by(&key, &root).unwrap().pem(),
        key: key.serialize_pem(),
    }
}

#[test]
fn dates_signatures_and_the_servers_key_are_checked() {
    let (good, twin) = (dated(2999, 2999), dated(2999, 2999));
    let insecure = json!({"insecure-skip-tls-verify": true, "certificate-authority": null});
    let stolen = Pki { key: twin.key.clone(), ..good.clone() };
    let rows = [
        ("expired root", dated(2001, 2999), json!({}), Refused("\"dated CA\" expired at 2001")),
        ("expired server", dated(2999, 2001), json!({}), Refused("expired at 2001")),
        (
            "a root of the same name",
            Pki { ca: twin.ca.clone(), ..good.clone() },
            json!({}),
            Refused("unknown authority"),
        ),
        ("a bundle", Pki { ca: twin.ca + &good.ca, ..good }, json!({}), WORKS),
        ("another's certificate", stolen.clone(), json!({}), Refused("lacks the key")),
        ("another's certificate, insecure", stolen, insecure.clone(), Refused("lacks the key")),
        ("version 1, insecure", chain(&[link(&[])]), insecure, WORKS),
    ];
    assert_no_row_departs(
        rows.map(|(row, pki, cluster, expect)| (row.into(), reach(&serve(&pki), cluster, expect))),
    );
}

#[test]
fn a_server_with_only_tls_1_2_is_reached_and_a_short_key_is_named() {
    let outcome = |key: &str| {
        let (pki, files) = (chain(&[link(&[CA]), Link { key, ..link(&[HERE]) }]), Scratch::new());
        let pair = files.write("pair", format!("{}{}", pki.certificate, pki.key));
        let flags = "-accept 127.0.0.1:0 -www -tls1_2 -cipher DEFAULT:@SECLEVEL=0";
        let server = tool(&format!("openssl s_server {flags} -cert {pair}")).spawn();
        let at = eventually("it listens", || {
            Some(server.stdout().split_once("ACCEPT ")?.1.split_once('\n')?.0.to_owned())
        });
        let writer = serve(&dated(2999, 2999));
        writer.files.write("ca.crt", pki.ca);
        let kubeconfig = writer.kubeconfig(json!({"server": format!("https://{at}")}), json!({"token": "t"}));
        kubepawl(&format!("run --kubeconfig {kubeconfig} -- kubectl {GET}")).run()
    };
    assert_has(&outcome(P256).stdout, "TLSv1.2");
    assert_has(&outcome("rsa:2048").stdout, "TLSv1.2");
    assert_has(&outcome("rsa:1024").stderr, "is not RSA of 2048 to 8192 bits");
}

#[test]
fn the_same_client_keys_are_accepted() {
    let (files, ca) = (Scratch::new(), cluster().file("ca"));
    let admin = std::fs::read_to_string(cluster().file("admin.kubeconfig")).unwrap();
    let kubeconfig = files.write("kubeconfig", admin.replace(&cluster().file("admin."), "user."));
    let erin = Prints("erin");
    let rows = [
        ("rsa:4096", "true", erin),
        ("rsa:2048", "openssl rsa -traditional -in user.key -out user.key", erin),
        (P521, "openssl ec -in user.key -out user.key", erin),
        (P256, "sed -i 's/PRIVATE KEY/RSA PRIVATE KEY/' user.key", erin),
        ("ed25519", "true", erin),
        ("ed25519", "openssl genpkey -algorithm ed25519 -out user.key", Refused("does not belong")),
        (
            P256,
            "openssl pkey -in user.key -aes128 -passout pass:word -out locked; mv locked user.key",
            Refused("unencrypted"),
        ),
    ];
    assert_no_row_departs(rows.map(|(key, afterwards, expect)| {
        let script = format!(
            "cd {}; openssl req -new -newkey {key} -nodes -subj /CN=erin -keyout user.key -out request; \
             openssl x509 -req -in request -CA {ca}.crt -CAkey {ca}.key -set_serial 7 -out user.crt; {afterwards}",
            files.path("")
        );
        tool("sh -ec").arg(script).ok();
        let whoami = "auth whoami -o jsonpath={.status.userInfo.username}";
        (format!("{key}; {afterwards}"), both_ways(&kubeconfig, "", whoami, expect))
    }));
}

/// An `https://` CONNECT proxy that sends everything to one port. Returns its URL.
fn tls_proxy(pki: &Pki, to: u16) -> String {
    let chain = vec![CertificateDer::from_pem_slice(pki.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(pki.key.as_bytes()).unwrap();
    let config =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap();
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let handshake = tls.accept(client);
            tokio::spawn(async move {
                let mut client = BufReader::new(handshake.await?);
                while client.read_line(&mut String::new()).await? > 2 {}
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                let mut server = tokio::net::TcpStream::connect(("127.0.0.1", to)).await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    url
}

#[test]
fn a_forward_proxy_is_checked_against_the_kubeconfigs_authority() {
    let pki = Pki::new(&["127.0.0.1"]);
    let upstream = serve(&pki);
    let rows = [
        ("the same CA", pki.clone(), WORKS),
        ("another CA", dated(2999, 2999), Refused("unknown authority")),
    ];
    assert_no_row_departs(rows.map(|(row, proxy, expect)| {
        let cluster = json!({"server": "https://127.0.0.1:1", "proxy-url": tls_proxy(&proxy, upstream.port)});
        (row.into(), reach(&upstream, cluster, expect))
    }));
}

#[test]
fn a_forward_proxy_is_asked_to_relay_plain_http() {
    let relay = StandIn::start_with(&Pki::new(&[]), &[], |request| {
        full(
            200,
            format!(
                "{} {} {:?}",
                request.method(),
                request.uri(),
                request.headers().get("proxy-authorization")
            ),
        )
    });
    let cluster = json!({"server": "http://127.0.0.1:1", "proxy-url": format!("http://me:pw@127.0.0.1:{}", relay.port)});
    assert_eq!(reach(&relay, cluster, Prints("GET http://127.0.0.1:1/probe Some(\"Basic bWU6cHc=\")")), None);
}
