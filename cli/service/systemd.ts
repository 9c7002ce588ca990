import { homedir, userInfo } from "node:os";
import { join } from "node:path";
import { invalid } from "../../shared/errors.js";
import { quote } from "../../shared/format.js";
import {
  MARK,
  RESTART_DELAY_SECONDS,
  type Service,
  type ServiceId,
  type ServiceManager,
  type Step,
} from "./service.js";

/** One word of a setting. systemd reads C escapes in it, and expands % even between quotes. */
function word(text: string): string {
  if (/\p{Noncharacter_Code_Point}/u.test(text))
    throw invalid(`systemd cannot hold ${quote(text)}, which has a Unicode noncharacter`);
  if (/^[\w@+=:,./-]+$/.test(text)) return text;
  const escaped = text
    .replace(/["\\]/g, "\\$&")
    .replace(/\p{Cc}/gu, (control) => Buffer.from(control).toString("hex").replace(/../g, "\\x$&"))
    .replaceAll("%", "%%");
  return `"${escaped}"`;
}

/** Variables are expanded in the arguments, but not in the program's path. */
function commandLine([program, ...args]: readonly string[]): string {
  if (/["'\\\p{Cc}]/u.test(program))
    throw invalid(`systemd cannot run ${quote(program)}; install Node.js at a path with no quote or backslash`);
  return [program, ...args.map((arg) => arg.replaceAll("$", () => "$$"))].map(word).join(" ");
}

function render({ name, scope, argv, environment, stopTimeoutSeconds }: Service): string {
  const system = scope === "system";
  const lines = [
    `# ${MARK}`,
    "[Unit]",
    `Description=Ringlet (${name})`,
    // A user's manager has no such target. There, a start that needs the network fails and is tried again.
    ...(system ? ["Wants=network-online.target", "After=network-online.target"] : []),
    "# Never give up restarting.",
    "StartLimitIntervalSec=0",
    "",
    "[Service]",
    // By number, because systemd warns of names that it finds unusual.
    ...(system ? [`User=${userInfo().uid}`] : []),
    ...Object.entries(environment).map(([variable, value]) => `Environment=${word(`${variable}=${value}`)}`),
    `ExecStart=${commandLine(argv)}`,
    `SyslogIdentifier=${name}`,
    "Restart=on-failure",
    `RestartSec=${RESTART_DELAY_SECONDS}`,
    `TimeoutStopSec=${stopTimeoutSeconds}`,
    "# Child processes go on working while the main one drains, and it replaces any that die.",
    "KillMode=mixed",
    "OOMPolicy=continue",
    "",
    "[Install]",
    `WantedBy=${system ? "multi-user.target" : "default.target"}`,
  ];
  return `${lines.join("\n")}\n`;
}

function systemctl({ scope }: ServiceId, ...args: string[]): Step {
  return { argv: ["systemctl", ...(scope === "user" ? ["--user"] : []), ...args], needsRoot: scope === "system" };
}

const unitName = ({ name }: ServiceId): string => `${name}.service`;

export const systemd: ServiceManager = {
  defaultScope: (isRoot) => (isRoot ? "system" : "user"),
  unitPath(id) {
    const userFolder = join(process.env.XDG_CONFIG_HOME || join(homedir(), ".config"), "systemd", "user");
    return join(id.scope === "system" ? "/etc/systemd/system" : userFolder, unitName(id));
  },
  render,
  startSteps: (id) => [
    // Without lingering, a user's manager runs only while they are logged in.
    ...(id.scope === "user" ? [{ argv: ["loginctl", "enable-linger", userInfo().username], needsRoot: false }] : []),
    systemctl(id, "daemon-reload"),
    systemctl(id, "enable", unitName(id)),
    systemctl(id, "restart", unitName(id)),
  ],
  stopSteps: (id) => [systemctl(id, "disable", "--now", unitName(id))],
  describe: ({ name, scope }) => [
    `It runs as ${userInfo().username}, and starts at boot and after a failure.`,
    `Its log: journalctl ${scope === "user" ? "--user-unit" : "--unit"} ${name} --follow`,
  ],
};
