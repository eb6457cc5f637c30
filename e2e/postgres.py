"""A PostgreSQL server that asks for a password."""

import os
import subprocess

from waiting import free_port, until

USER, PASSWORD = "reader", "open-sesame"


class Postgres:
    def __init__(self, folder):
        self.port = free_port()
        # It refuses to run as root.
        owner = {"user": "nobody" if os.geteuid() == 0 else None, "cwd": folder}
        folder.chmod(0o777)
        (folder / "password").write_text(PASSWORD)
        create = ["initdb", "-U", USER, "--pwfile=password", "--auth=scram-sha-256", "-N", "data"]
        subprocess.run(create, check=True, capture_output=True, **owner)
        serve = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(serve, stderr=subprocess.DEVNULL, **owner)
        until(lambda: self._psql("SELECT 1").returncode, 0)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def run(self, statements):
        result = self._psql(statements)
        assert result.returncode == 0, result.stderr

    def _psql(self, statements):
        address = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        return subprocess.run(["psql", address, "-c", statements], capture_output=True, check=False)
