"""A mock of the Hugging Face Hub. The fixture `hub` puts it in place."""


class Hub:
    """Serves a folder into a cache of the real layout, which the real client reads offline."""

    def __init__(self, root):
        self.remote, self.requests, self.is_online = root / "remote", [], True
        self.cache = root / "cache"

    @property
    def fetched(self):
        return {filename for _, filename, _ in self.requests}

    def files(self, repo_id, revision=None):
        if not self.is_online:
            raise OSError("the network is down")
        paths = filter(lambda path: path.is_file(), self.remote.rglob("*"))
        return [path.relative_to(self.remote).as_posix() for path in paths]

    def download(self, repo_id, filename, revision=None):
        assert self.is_online
        self.requests.append((repo_id, filename, revision))
        if not (self.remote / filename).exists():
            raise RuntimeError("404 Client Error.\n\nEntry Not Found")
        repository, commit = self.cache / f"models--{repo_id.replace('/', '--')}", "a" * 40
        reference = repository / "refs" / (revision or "main")
        blob = repository / "blobs" / filename.replace("/", "-")
        link = repository / "snapshots" / commit / filename
        if not link.exists():
            for path in (reference, blob, link):
                path.parent.mkdir(parents=True, exist_ok=True)
            reference.write_text(commit)
            blob.write_bytes((self.remote / filename).read_bytes())
            link.symlink_to(blob)
        return str(link)
