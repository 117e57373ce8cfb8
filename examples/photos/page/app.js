// The page. Names that users chose only ever go into `textContent`.

import { call, signIn, signOut, upload, user } from "./api.js";

const FIRST_ALBUM = "Camera roll";
const $ = (selector) => document.querySelector(selector);
const fromTemplate = (selector) => $(selector).content.firstElementChild.cloneNode(true);
const capital = (name) => name[0].toUpperCase() + name.slice(1);
const friend = () => (user().name === "alice" ? "bob" : "alice");

const opened = new Set(); // an album is a folder, so the store knows of it only once it has a photo
let view = null; // the open album, with a cursor for each page up to the one that is shown
let latestRefresh = 0;

// Makes an event handler that does something, and then shows the new state or the error.
const action = (work) => async (event) => {
  $("#error").textContent = "";
  try {
    await work(event);
    await refresh();
  } catch (error) {
    if (error.status === 401) await leave().then(refresh);
    $("#error").textContent = error.status === 401 ? "Your session has ended. Sign in again." : error.message;
  }
};

function openAlbum(owner, album) {
  view = { owner, album, cursors: [""] };
  if (owner === user().name) opened.add(album);
}

async function leave(farewell = "") {
  signOut();
  view = null;
  opened.clear();
  $("#uploads").replaceChildren();
  $("#farewell").textContent = farewell;
}

async function refresh() {
  const me = user()?.name, turn = ++latestRefresh;
  if (me) {
    const [home, shares] = await Promise.all([call("GET", `/users/${me}`), call("GET", "/shares")]);
    if (turn !== latestRefresh) return;
    if (!view) openAlbum(me, home.albums[0] ?? FIRST_ALBUM);
    const page = await fetchPage(view);
    if (turn !== latestRefresh) return;
    showAlbums(me, home, shares);
    showHeading(me, shares, page);
    showPhotos(me, page);
  }
  $("#welcome").hidden = Boolean(me);
  $("#library").hidden = $("#account").hidden = !me;
}

// Gives null if the store refuses this user the album.
async function fetchPage({ owner, album, cursors }) {
  const query = cursors.at(-1) && `?cursor=${encodeURIComponent(cursors.at(-1))}`;
  return call("GET", `/users/${owner}/${encodeURIComponent(album)}${query}`).catch((error) => {
    if (error.status !== 403) throw error;
    return null;
  });
}

function showAlbums(me, { albums, usage }, shares) {
  const entry = (owner, album) => {
    const item = document.createElement("li"), button = item.appendChild(document.createElement("button"));
    button.textContent = owner === me ? album : `${capital(owner)}’s ${album}`;
    button.ariaCurrent = owner === view.owner && album === view.album;
    button.onclick = action(() => openAlbum(owner, album));
    return item;
  };
  const own = new Set([...albums, ...opened, ...shares.filter(({ owner }) => owner === me).map(({ album }) => album)]);
  const shared = shares.filter(({ guest }) => guest === me);
  $("#own").replaceChildren(...[...own].sort().map((album) => entry(me, album)));
  $("#shared").replaceChildren(...shared.map(({ owner, album }) => entry(owner, album)));
  $("#none-shared").hidden = shared.length > 0;
  $("#me").textContent = capital(me);
  $("#usage").textContent = `${usage.objects} photo${usage.objects === 1 ? "" : "s"}, ${(usage.bytes / 1e6).toFixed(1)} MB`;
}

function showHeading(me, shares, page) {
  const isShared = shares.some(({ owner, album }) => owner === view.owner && album === view.album);
  const path = `/shares/${encodeURIComponent(view.album)}/${friend()}`, other = capital(friend());
  const audience = isShared ? `Shared with ${other}` : "Only you can see this album";
  $("#title").textContent = view.album;
  $("#audience").textContent = view.owner === me ? audience : `${page ? "Shared by" : "Belongs to"} ${other}`;
  $("#actions").hidden = view.owner !== me;
  $("#share").textContent = isShared ? "Stop sharing" : `Share with ${other}`;
  $("#share").onclick = action(() => call(isShared ? "DELETE" : "PUT", path));
}

function showPhotos(me, page) {
  const { photos = [], cursor } = page ?? {}, number = view.cursors.length, owner = capital(view.owner);
  const hint = view.owner === me ? "Add JPEG, PNG, GIF, WebP or AVIF files of up to 50 MB." : `${owner} has added none.`;
  $("#gallery").replaceChildren(...photos.map(tile));
  $("#empty").hidden = photos.length > 0;
  $("#empty h3").textContent = page ? "No photos yet" : "This album is no longer shared";
  $("#empty p").textContent = page ? hint : `Ask ${owner} to share it again.`;
  $("#pages").hidden = !page || (!cursor && number === 1);
  $("#page").textContent = `Page ${number}`;
  $("#newer").disabled = number === 1;
  $("#older").disabled = !cursor;
  $("#newer").onclick = action(() => view.cursors.splice(number - 1));
  $("#older").onclick = action(() => (view.cursors[number] = cursor));
}

function tile({ key, url }) {
  const item = fromTemplate("#photo"), link = item.querySelector("a"), image = item.querySelector("img");
  link.title = item.querySelector("span").textContent = key.split("/").at(-1);
  link.href = image.src = url;
  image.onerror = () => image.replaceWith("Not available");
  return item;
}

async function addPhotos({ target }) {
  const files = [...target.files], { token } = user(), start = view;
  target.value = "";
  for (const failed of document.querySelectorAll("#uploads .failed")) failed.remove();
  const rows = files.map(() => $("#uploads").appendChild(fromTemplate("#upload")));
  rows.forEach((row, index) => (row.firstChild.textContent = row.lastChild.ariaLabel = files[index].name));
  for (const [index, row] of rows.entries()) {
    if (user()?.token !== token) return; // the rest must not go to the next user's album
    try {
      await upload(start.album, files[index], (fraction) => (row.lastChild.value = fraction));
      row.remove();
    } catch (error) {
      row.className = "failed";
      row.lastChild.replaceWith(error.status === 415 ? "Not a JPEG, PNG, GIF, WebP or AVIF picture." : error.message);
    }
  }
  start.cursors = [""];
}

for (const button of document.querySelectorAll("#welcome button")) button.onclick = action(() => signIn(button.value));
$("#sign-out").onclick = action(() => leave());
$("#files").onchange = action(addPhotos);
$("#new-album").onsubmit = action((event) => {
  event.preventDefault();
  openAlbum(user().name, $("#album-name").value.trim());
  event.target.reset();
});
$("#delete").onclick = () => $("#confirm").showModal();
$("#really-delete").onclick = action(async () => {
  await call("DELETE", `/users/${user().name}`);
  await leave("Your account and all its photos are deleted.");
});
// The other user may have shared or revoked something meanwhile.
document.onvisibilitychange = () => document.hidden || action(() => {})();
action(() => {})();
