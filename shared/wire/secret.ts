// One secret is the ring's whole PKI: every member derives the same CA from it and issues itself a certificate.
import { createECDH, hkdfSync, KeyObject, randomBytes, webcrypto } from "node:crypto";
import { invalid } from "../errors.js";

/** The name in every certificate, since members dial each other by address. */
export const RING_NAME = "ringlet";

const MIN_SECRET_CHARACTERS = 32;
const MIN_DISTINCT_CHARACTERS = 8;
const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
/** Wide enough for a machine whose clock was never set. */
const VALIDITY = { notBefore: new Date("1970-01-01"), notAfter: new Date("2200-01-01") };

/** PEM. */
export interface RingIdentity {
  readonly ca: string;
  readonly cert: string;
  readonly key: string;
}

export function generateSecret(): string {
  return randomBytes(32).toString("hex");
}

async function authorityKeys(secret: string): Promise<webcrypto.CryptoKeyPair> {
  const scalar = Buffer.from(hkdfSync("sha256", secret, RING_NAME, "ring authority 1", 32));
  // Keeps the scalar below the curve's order.
  scalar[0] &= 0x7f;
  const curve = createECDH("prime256v1");
  curve.setPrivateKey(scalar);
  const point = curve.getPublicKey();
  const [x, y, d] = [point.subarray(1, 33), point.subarray(33), scalar].map((part) => part.toString("base64url"));
  const jwk = { kty: "EC", crv: "P-256", x, y };
  return {
    publicKey: await webcrypto.subtle.importKey("jwk", jwk, ALGORITHM, true, ["verify"]),
    privateKey: await webcrypto.subtle.importKey("jwk", { ...jwk, d }, ALGORITHM, false, ["sign"]),
  };
}

export async function deriveIdentity(secret: string): Promise<RingIdentity> {
  if (secret.length < MIN_SECRET_CHARACTERS || new Set(secret).size < MIN_DISTINCT_CHARACTERS) {
    throw invalid(
      `the secret is too short or too plain: it needs ${MIN_SECRET_CHARACTERS} or more random characters, ` +
        'or it could be guessed offline; make one with "ringlet secret"',
    );
  }
  // Loaded here because most processes never need it, and it is slow to load.
  await import("reflect-metadata");
  const x509 = await import("@peculiar/x509");
  const authority = await authorityKeys(secret);
  const own = await webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
  const common = {
    ...VALIDITY,
    issuer: "CN=Ringlet ring",
    signingAlgorithm: ALGORITHM,
    signingKey: authority.privateKey,
  };
  const ca = await x509.X509CertificateGenerator.create({
    ...common,
    subject: common.issuer,
    publicKey: authority.publicKey,
    extensions: [new x509.BasicConstraintsExtension(true, 0, true)],
  });
  const cert = await x509.X509CertificateGenerator.create({
    ...common,
    subject: `CN=${RING_NAME}`,
    publicKey: own.publicKey,
    extensions: [new x509.SubjectAlternativeNameExtension([{ type: "dns", value: RING_NAME }])],
  });
  const key = KeyObject.from(own.privateKey).export({ type: "pkcs8", format: "pem" }).toString();
  return { ca: ca.toString("pem"), cert: cert.toString("pem"), key };
}
