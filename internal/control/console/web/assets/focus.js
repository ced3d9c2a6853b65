// A control may vanish or be disabled while it has the keyboard's focus, or while a dialog that
// it has opened has it. The browser would then start again from the top of the page.

// trail is the latest element outside a dialog to have had the focus, and then its ancestors.
let trail = [];

const usable = (element) => element.checkVisibility() && !element.matches(":disabled");

// keepFocus hands a lost focus to the open dialog, or else to the panel in which it was.
export function keepFocus() {
  document.addEventListener("focusin", (event) => {
    if (!event.target.closest("dialog")) trail = event.composedPath().filter((node) => node instanceof Element);
  });
  new MutationObserver(rescue).observe(document.body, { subtree: true, childList: true, attributeFilter: ["disabled", "hidden", "open"] });
}

function rescue() {
  const focused = document.activeElement;
  if (focused !== document.body && usable(focused)) return;
  const lost = trail.length > 0 && !usable(trail[0]);
  const home = document.querySelector("dialog[open] form")
    ?? (lost && [...trail, document.querySelector("main")].find((element) => element.matches("section, #job, main") && usable(element)));
  if (!home) return;
  home.tabIndex = -1;
  home.focus({ preventScroll: true });
}
