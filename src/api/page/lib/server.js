// Whether funneld answers, and whether it knows the token. Every request reports here, and the shell listens.

/** With requests open and no answer to any of them for this long, the server counts as silent. */
const SILENT_AFTER_MS = 6000;

/** Fires `change` when `isSilent` does, and `unauthorized` when a request's token is refused. */
export const server = Object.assign(new EventTarget(), {
  isSilent: false,
  /** When it last answered; 0 if it never has. */
  heardAt: 0,
});

let timer = 0;

/** @param {boolean} isSilent */
function setSilent(isSilent) {
  clearTimeout(timer);
  timer = 0;
  if (server.isSilent === isSilent) return;
  server.isSilent = isSilent;
  server.dispatchEvent(new Event("change"));
}

export function noteRequest() {
  timer ||= setTimeout(noteSilence, SILENT_AFTER_MS);
}

export function noteAnswer() {
  server.heardAt = Date.now();
  setSilent(false);
}

export const noteSilence = () => setSilent(true);
