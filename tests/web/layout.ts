// Checks on how the page looks, for `page.evaluate`.

export const HOSTILE = "<img src=x onerror=alert(1)>";

/** Runs in the page. Lists the parts of the drawing that overlap or are off the screen. */
export function collisions() {
  const parts = [...document.querySelectorAll(".node, .delay, .gateway, .dial")]
    .filter((part) => part.checkVisibility())
    .map((part) => [part.textContent.slice(0, 20), part.getBoundingClientRect()]);
  const { clientWidth, scrollWidth } = document.documentElement;
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return [
    ...(scrollWidth > clientWidth ? ["the page scrolls sideways"] : []),
    ...parts.filter(([, box]) => box.left < 0 || box.right > clientWidth).map(([name]) => name),
    ...parts.flatMap(([name, box], index) =>
      parts.slice(0, index).flatMap(([other, otherBox]) => (overlap(box, otherBox) ? `${name} / ${other}` : [])),
    ),
  ];
}

/** Runs in the page. Lists the text whose contrast with its background is below AA. */
export function faintText() {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(colour) {
    context.fillStyle = colour;
    context.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map((byte) => ((byte / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  }
  function background(element) {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? background(element.parentElement) : colour;
  }
  return [...document.querySelectorAll("body *")]
    .filter((element) => [...element.childNodes].some((child) => child instanceof Text && child.data.trim()))
    .filter((element) => element.checkVisibility() && !element.closest(".unseen"))
    .filter((element) => {
      const ratio = luminance(getComputedStyle(element).color) / luminance(background(element));
      return Math.max(ratio, 1 / ratio) < 4.5;
    })
    .map((element) => element.textContent);
}
