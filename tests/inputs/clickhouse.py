"""ClickHouse's HTTP interface, as far as funneld uses it, in front of the real engine as chdb embeds it.

usage: clickhouse.py PORT
Each statement is printed, so that a test can see what the server was asked.
"""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from chdb.session import Session

session = Session()
session.query("SET session_timezone = 'Asia/Tokyo'")


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        statement = self.rfile.read(int(self.headers["Content-Length"])).decode()
        _, _, output = statement.rpartition(" FORMAT ")
        try:
            for name, value in parse_qsl(urlsplit(self.path).query, keep_blank_values=True):
                session.query(f"SET {name} = {literal(value)}")
            status, body = 200, session.query(statement, output if output.isalpha() else "TSV").bytes()
        except RuntimeError as error:
            status, body = 500, str(error).encode()
        rows = body.count(b"\n")
        print(f"{rows} rows for {statement}", flush=True)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
