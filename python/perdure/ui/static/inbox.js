// Sends answers without leaving the page, keeps what was typed, and shows new questions. The forms work without it.

const POLL_MS = 3000;
// After cards have moved, their buttons take no clicks for this long.
const HOLD_MS = 1000;

const list = document.getElementById("cards");
const offline = document.getElementById("offline");
const cards = () => [...list.querySelectorAll("article")];
const controls = (card) => [...card.querySelectorAll("input:not([type=hidden]), select, textarea")];
const isBusy = (card) => card.getAttribute("aria-busy") === "true";

// A draft holds the controls that someone has changed. It belongs to one viewer and one question, and lasts for the tab.
const drafts = new Map();
const draftKey = (card) => `perdure:${document.body.dataset.viewer}:${card.id}`;

function readDraft(card) {
  try {
    return drafts.get(card.id) ?? JSON.parse(sessionStorage.getItem(draftKey(card))) ?? {};
  } catch {
    return {};
  }
}

function writeDraft(card, draft) {
  drafts.set(card.id, draft);
  try {
    if (Object.keys(draft).length) sessionStorage.setItem(draftKey(card), JSON.stringify(draft));
    else sessionStorage.removeItem(draftKey(card));
  } catch {
    // The storage may be full or switched off. The draft then lasts only for the page.
  }
}

function restoreDraft(card) {
  const draft = readDraft(card);
  for (const control of controls(card)) {
    if (Object.hasOwn(draft, control.name)) control.value = draft[control.name];
  }
}

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function showDraft(card) {
  const typed = Object.entries(readDraft(card)).filter(([name, text]) => name !== "by" && text.trim());
  if (!typed.length) return;
  const values = element("dl", "values", "");
  for (const [name, text] of typed) {
    values.append(element("dt", "", name.replace(/^\w+\./, "").replaceAll("_", " ")), element("dd", "text", text));
  }
  card.querySelector(".answer").append(element("p", "faint", "What you had entered:"), values);
}

let holdTimer;

function hold() {
  list.classList.add("holding");
  clearTimeout(holdTimer);
  holdTimer = setTimeout(() => list.classList.remove("holding"), HOLD_MS);
}

// A card never gets shorter, so that the next one's buttons cannot move under the pointer.
function replace(old, card) {
  const height = old.getBoundingClientRect().height;
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = [...old.querySelectorAll(".long")].map((box) => box.scrollTop);
  card.style.minHeight = `${height}px`;
  old.replaceWith(card);
  card.querySelectorAll(".long").forEach((box, index) => (box.scrollTop = scrolled[index] ?? 0));
  restoreDraft(card);
  if (card.dataset.state === "open" || card.getBoundingClientRect().height > height + 1) hold();
  if (!focused) return;
  const same = focused.id && document.getElementById(focused.id);
  (same || card.querySelector("[role=status]"))?.focus({ preventScroll: true });
  if (same && focused.setSelectionRange) same.setSelectionRange(focused.selectionStart, focused.selectionEnd);
}

// Someone may be typing in a question that is still open, so its form stays as it is.
function refresh(old, card) {
  const height = old.getBoundingClientRect().height;
  for (const part of [".notices", ".votes"]) old.querySelector(part)?.replaceWith(card.querySelector(part) ?? "");
  old.dataset.version = card.dataset.version;
  if (old.getBoundingClientRect().height !== height) hold();
}

const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

// The card is null if something else has answered, such as a sign-in page.
async function fetchCard(address, options) {
  const response = await fetch(address, { ...options, headers: { "perdure-card": "1" }, redirect: "manual" });
  const card = response.headers.has("perdure-card") ? (await parse(response)).querySelector("article") : null;
  return { response, card };
}

function complain(form, text) {
  form.querySelector(".unsent")?.remove();
  const notice = element("p", "notice bad unsent", text);
  notice.setAttribute("role", "alert");
  form.append(notice);
  hold();
}

async function send(old, form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const { response, card } = await fetchCard(form.action, { method: "POST", body });
  // The sign-in page carries the form along, and gives it back.
  if (response.status === 401 && response.headers.get("www-authenticate") === "Bearer") return form.submit();
  if (response.status >= 500) throw new Error(response.statusText);
  if (!card) return complain(form, "Your answer was not recorded, because you are signed out or may not answer. Sign in in another tab, and send it again.");
  if (response.ok) writeDraft(old, {});
  replace(old, card);
  const target = card.querySelector("[aria-invalid]") ?? card.querySelector("[role=status]") ?? card.querySelector("button:enabled");
  target?.focus({ preventScroll: response.ok });
  poll();
}

list.addEventListener("submit", async (event) => {
  event.preventDefault();
  const card = event.target.closest("article");
  if (isBusy(card)) return;
  card.setAttribute("aria-busy", "true");
  try {
    await send(card, event.target, event.submitter);
  } catch {
    complain(event.target, "The server did not reply, so your answer may not have been recorded. Sending it again does no harm.");
  } finally {
    card.removeAttribute("aria-busy");
  }
});

list.addEventListener("input", ({ target }) => {
  const card = target.closest("article");
  if (target.name === "by") list.querySelectorAll("[name=by]").forEach((other) => other === target || (other.value = target.value));
  else writeDraft(card, { ...readDraft(card), [target.name]: target.value });
});

// New questions go to the end, and closed ones stay, so that nothing moves while someone reads.
async function updateCards(listed) {
  const versions = new Map(listed.map(({ key, version }) => [key, version]));
  const isStale = ({ id, dataset }) => (versions.has(id) ? versions.get(id) !== dataset.version : dataset.state === "open");
  for (const old of cards().filter(isStale)) {
    const { card } = await fetchCard(old.dataset.address);
    if (!card || !old.isConnected || isBusy(old) || card.dataset.version === old.dataset.version) continue;
    if (card.id === old.id && card.dataset.state === "open" && old.dataset.state === "open") {
      refresh(old, card);
      continue;
    }
    // The run's id may have been given to another run, whose question gets a card of its own.
    if (card.id !== old.id && card.dataset.state !== "gone") {
      card.querySelector(".answer").replaceChildren(element("p", "notice wait", "This run has been deleted."));
      card.firstElementChild.replaceWith(old.firstElementChild.cloneNode(true));
      card.dataset.state = "gone";
    }
    card.id = old.id;
    if (card.dataset.state !== "open") showDraft(card);
    replace(old, card);
  }
  for (const { key, address } of listed.filter(({ key }) => !document.getElementById(key))) {
    const { card } = await fetchCard(address);
    if (card?.id !== key) continue;
    const name = list.querySelector("[name=by]")?.value;
    document.getElementById("empty")?.remove();
    list.append(card);
    restoreDraft(card);
    if (name) card.querySelector("[name=by]")?.setAttribute("value", name);
    if (cards().length === 1) hold();
  }
}

// The rest of a run's page is replaced too, apart from any part that someone is using.
async function updateRun(version) {
  const page = await parse(await fetch(list.dataset.page, { redirect: "manual" }));
  const top = list.getBoundingClientRect().top;
  let isComplete = true;
  for (const part of document.querySelectorAll("[data-live]")) {
    const isInUse = part.contains(document.activeElement) || part.querySelector("details[open]");
    if (isInUse || !page.getElementById(part.id)) isComplete = false;
    else part.replaceWith(page.getElementById(part.id));
  }
  if (isComplete) list.dataset.version = version;
  if (list.getBoundingClientRect().top !== top) hold();
}

async function update() {
  const response = await fetch(list.dataset.updates, { redirect: "manual" });
  if (!response.ok) throw new Error(response.statusText);
  const news = await response.json();
  document.querySelectorAll("[name=csrf]").forEach((field) => (field.value = news.csrf));
  await updateCards(news.cards);
  if (news.version) return news.version === list.dataset.version || updateRun(news.version);
  document.getElementById("count").textContent = news.count.toLocaleString("en");
  Object.assign(document.getElementById("next"), { hidden: !news.next, href: news.next ?? "" });
}

let pollTimer;
let isPolling = false;

async function poll() {
  if (isPolling || document.hidden || !list.dataset.updates) return;
  isPolling = true;
  clearTimeout(pollTimer);
  const began = performance.now();
  try {
    await update();
    offline.textContent = "";
  } catch {
    offline.textContent = "This page is not being updated. The server cannot be reached, or you are signed out.";
  }
  isPolling = false;
  // A slow server is asked less often, so that an open page keeps it busy for a tenth of the time at most.
  pollTimer = setTimeout(poll, Math.max(POLL_MS, 10 * (performance.now() - began)));
}

cards().forEach(restoreDraft);
document.addEventListener("visibilitychange", poll);
pollTimer = setTimeout(poll, POLL_MS);
