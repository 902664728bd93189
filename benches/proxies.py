"""The peers, each with one worker, and the static upstream that they all stand in front of."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import Endpoint, Process, free_port, kubepawl, scratch, server


@dataclass(frozen=True)
class Site:
    """Holds a certificate, and under `www` the upstream's documents."""

    root: Path

    def make_certificate(self) -> None:
        key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out crt -subj /CN=localhost"
        names = "-addext subjectAltName=IP:127.0.0.1,DNS:localhost"
        subprocess.run(f"openssl req -x509 {key} {names}".split(), cwd=self.root, check=True, capture_output=True)
        (self.root / "pem").write_text((self.root / "crt").read_text() + (self.root / "key").read_text())

    def publish(self, url: str, content: bytes) -> None:
        file = self.root / f"www{url}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)

    def size(self, url: str) -> int:
        return (self.root / f"www{url.split('?')[0]}").stat().st_size

    def kubeconfig(self, upstream: int) -> Path:
        return Endpoint(upstream, self.root / "crt").kubeconfig(self.root / f"kubeconfig-{upstream}")

    @contextmanager
    def nginx(self, body: str, http: str = "", listen: str = "ssl http2") -> Iterator[Process]:
        with scratch() as own:
            port = free_port()
            kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            (own / "conf").write_text(f"""
                daemon off; worker_processes 1; pid {own}/pid; error_log stderr; worker_rlimit_nofile 16384;
                events {{ worker_connections 8192; }}
                http {{
                  access_log off; keepalive_requests 100000000; keepalive_timeout 1h; {http}
                  {"".join(f"{kind}_temp_path {own}/{kind};" for kind in kinds)}
                  ssl_certificate {self.root}/crt; ssl_certificate_key {self.root}/key; ssl_protocols TLSv1.3;
                  server {{ listen 127.0.0.1:{port} {listen}; {body} }}
                }}""")
            with server(["nginx", "-c", own / "conf"], port) as process:
                yield process

    def upstream(self) -> AbstractContextManager[Process]:
        """As the apiserver does, it allows 100 streams on a connection. The namespace `slow` trickles for ever."""
        return self.nginx(f"""
            root {self.root}/www; default_type application/json; open_file_cache max=16;
            http2_max_concurrent_streams 100;
            location /api/v1/namespaces/protobuf {{ default_type application/vnd.kubernetes.protobuf; }}
            location /api/v1/namespaces/gzip {{ add_header Content-Encoding gzip; }}
            location /api/v1/namespaces/slow {{ limit_rate_after 4k; limit_rate 1; output_buffers 1 4k; }}""")

    def collector(self) -> AbstractContextManager[Process]:
        return self.nginx("client_max_body_size 0; return 200;", listen="")

    def nginx_proxy(self, upstream: int, ca: Path | None = None) -> AbstractContextManager[Process]:
        """It speaks HTTP/1.1 upstream, the only version that it can."""
        pool = f"upstream api {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_requests 100000000; }}"
        location = f"""location / {{
            proxy_pass https://api; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_read_timeout 1h;
            proxy_buffering off; proxy_request_buffering off; proxy_buffer_size 16k; proxy_buffers 4 16k;
            proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name localhost;
            proxy_ssl_trusted_certificate {ca or self.root / "crt"}; }}"""
        return self.nginx(location, pool)

    def haproxy(self, upstream: int, ca: Path | None = None) -> AbstractContextManager[Process]:
        port = free_port()
        (self.root / "haproxy.cfg").write_text(f"""
            global
              nbthread 1
              maxconn 4096
            listen api
              mode http
              timeout connect 5s
              timeout client 1h
              timeout server 1h
              http-reuse always
              bind 127.0.0.1:{port} ssl crt {self.root}/pem alpn h2,http/1.1
              server api 127.0.0.1:{upstream} ssl verify required ca-file {ca or self.root / "crt"} alpn h2\n""")
        return server(["haproxy", "-db", "-f", self.root / "haproxy.cfg"], port)

    def kubectl_proxy(self, upstream: int) -> AbstractContextManager[Process]:
        port = free_port()
        return server(["kubectl", "--kubeconfig", self.kubeconfig(upstream), "proxy", f"--port={port}"], port)

    @contextmanager
    def kubepawl(self, upstream: int) -> Iterator[Process]:
        with kubepawl(self.kubeconfig(upstream)) as (process, _):
            yield process
