// The string formats that steer a reply. Each pattern takes the usual spellings, and only ones that parsers accept.
const OTHER_DAY = String.raw`\d{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)`;
const FOURTH = "(?:0[48]|[2468][048]|[13579][26])";
const DATE = String.raw`(?!0000)(?:${OTHER_DAY}|(?:\d\d${FOURTH}|${FOURTH}00)-02-29)`;
const HOUR_MINUTE = String.raw`(?:[01]\d|2[0-3]):[0-5]\d`;
const TIME = String.raw`${HOUR_MINUTE}:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-]${HOUR_MINUTE})`;
const CLOCK_SPAN = String.raw`T(?=\d)(?:\d{1,4}H)?(?:\d{1,6}M)?(?:\d{1,8}S)?`;
const DURATION = String.raw`P(?:\d{1,4}W|(?=.)(?:\d{1,4}Y)?(?:\d{1,4}M)?(?:\d{1,6}D)?(?:${CLOCK_SPAN})?)`;

const OCTET = String.raw`(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const IPV4 = String.raw`${OCTET}(?:\.${OCTET}){3}`;
const HEX = "[0-9a-fA-F]";
const groups = (min: number, max: number): string => `${HEX}{1,4}(?::${HEX}{1,4}){${min - 1},${max - 1}}`;
const shortened = Array.from({ length: 8 }, (_, before) => {
  return `${before > 0 ? groups(before, before) : ""}::${before < 7 ? `(?:${groups(1, 7 - before)})?` : ""}`;
});
const IPV6 = `(?:${[groups(8, 8), ...shortened].join("|")})`;

const LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
const TOP_LABEL = "[A-Za-z]{2,24}";
const WORD = "[A-Za-z0-9_%+'-]+";
const HOST = String.raw`(?:[A-Za-z0-9]+(?:[.-][A-Za-z0-9]+|--[A-Za-z0-9]+)*\.${TOP_LABEL}|[A-Za-z][A-Za-z0-9-]*|${IPV4}|\[${IPV6}\])`;
const PORT = String.raw`(?:[1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])`;
const PATH = `(?:[A-Za-z0-9._~!$&'()*+,;=:@/?-]|%${HEX}{2})*`;
const TAIL = `${PATH}(?:#${PATH})?`;
/** Any scheme may have a host. Only these may lack one, or any word with a colon after it would do for a URL. */
const HOSTLESS = `(?:file:///|(?:mailto|urn|tel|data):[A-Za-z0-9+])${TAIL}`;
const URI = `(?:[a-z][a-z0-9+]{0,19}://(?:[A-Za-z0-9._-]+(?::[A-Za-z0-9._-]+)?@)?${HOST}(?::${PORT})?(?:(?=[/?#])${TAIL})?|${HOSTLESS})`;

const uuid = (version: string, variant: string): string =>
  `${HEX}{8}-${HEX}{4}-${version}${HEX}{3}-${variant}${HEX}{3}-${HEX}{12}`;

export const STRING_FORMATS: ReadonlyMap<string, string> = new Map([
  ["date", DATE],
  ["time", TIME],
  ["date-time", `${DATE}T${TIME}`],
  ["duration", DURATION],
  ["email", String.raw`${WORD}(?:\.${WORD})*@(?:${LABEL}\.)+${TOP_LABEL}`],
  ["hostname", String.raw`(?=.{1,253}$)${LABEL}(?:\.${LABEL})*`],
  ["ipv4", IPV4],
  ["ipv6", IPV6],
  ["uri", URI],
  ["url", URI],
  ["uuid", uuid(HEX, HEX)],
  // Pydantic's names for a UUID of one version.
  ...[..."1345678"].map((version) => [`uuid${version}`, uuid(version, "[89abAB]")] as const),
]);
