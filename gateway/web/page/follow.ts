// Keeps the end of the transcript in view, whatever changes size, until the reader scrolls up.

/** Scrolling down to within this of the end resumes following. */
const NEAR_END_PX = 32;
/** Scroll positions are rounded. */
const AT_END_PX = 2;

export class Follower {
  private following = true;
  private lastTop = 0;

  constructor(
    private readonly scroller: HTMLElement,
    content: HTMLElement,
  ) {
    const sizes = new ResizeObserver(() => this.following && this.follow());
    sizes.observe(scroller);
    sizes.observe(content);
    scroller.addEventListener("scroll", () => this.onScroll());
    // Unfolding a finished reply's reasoning must not scroll past its start.
    content.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.matches(".turn:not([aria-busy]) summary")) this.following = false;
    });
  }

  follow(): void {
    this.following = true;
    this.scroller.scrollTop = this.scroller.scrollHeight;
    this.lastTop = this.scroller.scrollTop;
  }

  private onScroll(): void {
    const { scrollHeight, scrollTop, clientHeight } = this.scroller;
    const belowPx = scrollHeight - scrollTop - clientHeight;
    if (scrollTop < this.lastTop) this.following = belowPx < AT_END_PX;
    else this.following ||= belowPx < NEAR_END_PX;
    this.lastTop = scrollTop;
  }
}
