"""Simulates the phone: plain HTTP, and no SDK."""

import os

import httpx


class Phone:
    def __init__(self, backend, token):
        # With no keep-alive, each request may reach another worker.
        headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
        self.api = httpx.Client(base_url=backend, headers=headers, timeout=30, trust_env=False)

    def ask(self, path, body=None):
        return self.api.request("GET" if body is None else "POST", path, json=body).raise_for_status().json()

    def send(self, link, data):
        return httpx.put(link["url"], headers=link["headers"], content=data, trust_env=False).raise_for_status()

    def upload_photo(self, name, data):
        self.send(self.ask(f"/photos/{name}/link", {"size": len(data), "content_type": "image/jpeg"}), data)

    def send_parts(self, ticket, data, at_most=None):
        links = self.ask("/uploads/parts", ticket)[:at_most]
        for link in links:
            self.send(link, data[link["offset"] : link["offset"] + link["size"]])
        return [link["number"] for link in links]

    def library(self):
        return {photo["name"]: httpx.get(photo["url"], trust_env=False).content for photo in self.ask("/photos")}


def play(backend, alices_token, bobs_token):
    alice, bob, video = Phone(backend, alices_token), Phone(backend, bobs_token), os.urandom(12 << 20)
    alice.upload_photo("cat.jpg", b"a cat")
    bob.upload_photo("dog.jpg", b"a dog")

    ticket = alice.ask("/photos/holiday.mp4/ticket", {"size": len(video), "content_type": "video/mp4"})
    print("alice sends parts", alice.send_parts(ticket, video, at_most=1), "and her battery dies")
    print("completing too early:", alice.api.post("/uploads/complete", json=ticket).status_code)
    print("bob tries her ticket:", bob.api.post("/uploads/parts", json=ticket).status_code)
    print("alice resumes with parts", alice.send_parts(ticket, video))
    alice.ask("/uploads/complete", ticket)

    library = alice.library()
    print("alice sees", sorted(library), "and the video is whole:", library["holiday.mp4"] == video)
    print(
        "twenty loads of her gallery give", len({alice.ask("/photos")[0]["url"] for _ in range(20)}), "URL for a photo"
    )
    print("a range of it:", alice.api.get("/photos/cat.jpg", headers={"Range": "bytes=2-"}).text)
    print("bob sees", sorted(bob.library()))
