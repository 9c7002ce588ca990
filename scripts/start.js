// `npm start`: set up, then `ringlet serve` on two nodes. It runs in this process so that signals reach it.
import "./setup.js";

process.env.RINGLET_NODES ||= "2";
process.argv.splice(2, 0, "serve");
// npm moves to the package's folder, but a model path is relative to where the user stands.
process.chdir(process.env.INIT_CWD ?? ".");

// npm runs this through a shell, which dies of SIGTERM without passing it on.
const parent = process.ppid;
setInterval(() => process.ppid === parent || process.kill(process.pid, "SIGTERM"), 250).unref();

await import("../dist/cli/main.js");
