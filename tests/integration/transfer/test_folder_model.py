"""Random edits on both sides, then sync, move, delete and restore, beside two dictionaries of bytes.

`STS_SDK_FOLDER_STORIES=200` makes a long run. A failure shows its seed and steps.
"""

import os
import random
import shutil
from pathlib import Path

import pytest

from tests.support.folders import contents, edit_unseen, make, records  # noqa: F401

STORIES, STEPS = int(os.environ.get("STS_SDK_FOLDER_STORIES", "2")), 12
NAMES = ["a", "a/b", "a/b/c", "a/d", "a-b", "a.b", "a2/x", "e/é +%20&.txt", "e/[1]*", "e/f/g", "notes", "notes/x"]
SIZES = [0, 3, 3, 3, 70_000, 70_000]
CALLS = ["sync_up", "sync_down"] * 2 + ["move_up", "move_down", "move_within", "delete", "restore"]


def above(name):
    return [str(folder) for folder in Path(name).parents[:-1]]


def clashing(names):
    """The names that are below another, or above one."""
    return {one for name in names for folder in above(name) if folder in names for one in (name, folder)}


def within(files, folder):
    return {name.removeprefix(folder): data for name, data in files.items() if name.startswith(folder)}


def moved(files, folder):
    return {folder + name: data for name, data in files.items()}


def without(files, folder):
    return {name: data for name, data in files.items() if not name.startswith(folder)}


class Story:
    def __init__(self, seed, run, witness):
        self.random, self.run, self.witness, self.steps = random.Random(seed), run, witness, [f"seed {seed}"]
        self.prefix, self.folder = f"{seed}/p/", Path(f"{seed}")
        self.url, self.neighbour = f"s3://{witness.bucket}/{self.prefix}", f"{seed}/p2/x"
        self.disk, self.store, self.former_folders = {}, {}, set()

    def tell(self):
        self.folder.mkdir()
        self.witness.write(self.neighbour)
        call = None
        for step in range(STEPS):
            for _ in range(self.random.randrange(1, 5) if step else 8):
                self.random.choice([self.edit_disk, self.edit_store])()
            if call not in ("sync_up", "sync_down") or self.random.random() < 0.5:  # a sync is often run again
                call = self.random.choice(CALLS)
            getattr(self, call)()
        assert self.witness.read(self.neighbour) == b"x", self.steps

    def pick(self, files):
        """A name and its next bytes, which are often as many as before. `None` deletes it."""
        if files and self.random.random() < 0.5:
            name = self.random.choice(sorted(files))
            return name, self.random.randbytes(len(files[name])) if self.random.random() < 0.7 else None
        return self.random.choice(NAMES), self.random.randbytes(self.random.choice(SIZES))

    def edit_disk(self):
        name, data = self.pick(self.disk)
        self.steps.append(f"disk: {name} {data and len(data)}")
        for file in (self.folder / one for one in above(name)):
            if file.is_file():
                file.unlink()
        if (file := self.folder / name).is_dir():
            shutil.rmtree(file)
        if data is None:
            file.unlink()
        elif file.exists() and len(data) == file.stat().st_size:
            edit_unseen(file, data)
        else:
            make(self.folder, {name: data})
        self.disk = contents(self.folder)

    def edit_store(self):
        name, data = self.pick(self.store)
        key = self.prefix + name
        if data is None:
            self.witness.delete_object(Key=key)
            del self.store[name]
        elif clashing({*self.store, name}) or name in self.former_folders:  # some stores would refuse boto3
            return
        else:
            metadata = self.witness.head_object(Key=key)["Metadata"] if name in self.store else {}
            self.witness.write(key, data, Metadata=metadata)
            self.store[name] = data
        self.former_folders.update(above(name))
        self.steps.append(f"store: {name} {data and len(data)}")

    def call(self, *arguments, disk=None, store=None, fails=False):
        """It must give exactly this disk and store or, if it `fails`, lose no bytes that nothing was to replace."""
        self.steps.append(" ".join(map(str, arguments)))
        wanted = self.disk if disk is None else disk, self.store if store is None else store
        try:
            self.run(*arguments, code=int(bool(fails)))
        except AssertionError as error:
            raise AssertionError(self.steps) from error
        listed = self.witness.list_objects_v2(Prefix=self.prefix).get("Contents", [])
        stored = within({entry["Key"]: self.witness.read(entry["Key"]) for entry in listed}, self.prefix)
        found = contents(self.folder), stored
        for before, after, goal in zip((self.disk, self.store), found, wanted, strict=True):
            if fails:
                assert before.keys() <= after.keys(), self.steps
                assert all(data in (before.get(name), goal.get(name)) for name, data in after.items()), self.steps
            else:
                assert sorted(after) == sorted(goal), self.steps
                assert [name for name in goal if after[name] != goal[name]] == [], self.steps
        self.disk, self.store = found
        self.former_folders.update(folder for name in self.store for folder in above(name))

    def sync(self, source, target, places, side):
        if self.random.random() < 0.5:
            self.call("sync", *places, "--delete", **{side: source}, fails=target and not source)
        else:
            self.call("sync", *places, **{side: target | source}, fails=clashing(target | source))

    def sync_up(self):
        self.sync(self.disk, self.store, (self.folder, self.url), "store")

    def sync_down(self):
        self.sync(self.store, self.disk, (self.url, self.folder), "disk")

    def some_folder(self, files):
        return self.random.choice(["", *sorted({f"{folder}/" for name in files for folder in above(name)})])

    def move_up(self):
        files = within(self.disk, folder := self.some_folder(self.disk))
        disk, store = without(self.disk, folder), self.store | files
        self.call("mv", self.folder / folder, self.url, disk=disk, store=store, fails=not files or clashing(store))

    def move_down(self):
        files = within(self.store, folder := self.some_folder(self.store))
        disk, store = self.disk | files, without(self.store, folder)
        self.call("mv", self.url + folder, self.folder, disk=disk, store=store, fails=not files or clashing(disk))

    def move_within(self):
        folder, to = self.some_folder(self.store), self.random.choice(["a/", "e/f/", "notes/", "new/"])
        if not (folder.startswith(to) or to.startswith(folder)):
            store = without(self.store, folder) | moved(within(self.store, folder), to)
            self.call("mv", self.url + folder, self.url + to, store=store, fails=clashing(store))

    def delete(self):
        folder = self.some_folder(self.store)
        url = (self.url + folder).rstrip("/")
        self.call("rm", "-r", url, store=without(self.store, folder), fails=not self.store)

    def restore(self):
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        self.disk = {}
        self.call("cp", self.url, self.folder, disk=self.store, fails=not self.store)


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["minio", "seaweedfs", "ceph", "rclone"], indirect=True)
def test_folders_hold_the_bytes_of_the_model(sandbox, bucket, witness, sts_sdk, monkeypatch):
    for variable, value in {**sandbox.root_credentials.to_env(), "AWS_ENDPOINT_URL": sandbox.endpoint}.items():
        monkeypatch.setenv(variable, value)
    for seed in range(STORIES):
        Story(seed, sts_sdk, witness).tell()
