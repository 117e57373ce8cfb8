// Calls to the backend, and uploads straight to the store. Each tab has a user of its own.

export const user = () => JSON.parse(sessionStorage.getItem("user"));
export const signIn = async (name) => sessionStorage.setItem("user", JSON.stringify(await call("POST", `/sign-in/${name}`)));
export const signOut = () => sessionStorage.removeItem("user");

export async function call(method, path, body) {
  const headers = user() ? { Authorization: `Bearer ${user().token}` } : {};
  const reply = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server cannot be reached. Is the example still running?");
  });
  if (reply.ok) return reply.json();
  const { detail } = await reply.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The request failed with status ${reply.status}.`;
  throw Object.assign(new Error(message), { status: reply.status });
}

export async function upload(album, file, onProgress) {
  const ticket = await call("POST", "/uploads", { name: `${album}:${file.name}`, size: file.size, content_type: file.type });
  try {
    for (const part of (await call("POST", "/uploads/parts", ticket)).parts) {
      const bytes = file.slice(part.offset, part.offset + part.size);
      await send(part, bytes, (sent) => onProgress((part.offset + sent) / file.size));
    }
    await call("POST", "/uploads/complete", ticket);
  } catch (error) {
    await call("POST", "/uploads/abort", ticket).catch(() => {});
    throw error;
  }
}

// XMLHttpRequest, since fetch reports no progress of an upload.
function send(link, bytes, onSent) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(link.method, link.url);
    for (const [name, value] of Object.entries(link.headers)) {
      if (name.toLowerCase() !== "content-length") request.setRequestHeader(name, value); // the browser sets that one
    }
    request.upload.onprogress = (event) => onSent(event.loaded);
    request.onloadend = () => (request.status === 200 ? resolve() : reject(new Error("The upload broke off. Try again.")));
    request.send(bytes);
  });
}
