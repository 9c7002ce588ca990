"""Records the JSON Schemas that Pydantic and the Python MCP servers emit, in tests/fixtures/schemas/.

pip install pydantic email-validator openai mcp-server-fetch mcp-server-git mcp-server-time
"""

import asyncio
import json
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from importlib.metadata import version
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, Optional, TypeVar, Union
from uuid import UUID

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from openai.lib._pydantic import to_strict_json_schema
from pydantic import UUID4, BaseModel, ConfigDict, EmailStr, Field, HttpUrl, PositiveInt, RootModel, conint, constr

OUT = Path(__file__).parent.parent / "fixtures" / "schemas"
T = TypeVar("T")


class Step(BaseModel):
    explanation: str
    output: str


class Solution(BaseModel):
    """Works a problem through."""

    steps: list[Step] = Field(min_length=1)
    final_answer: str = Field(description="The result alone, in French")


class Article(BaseModel):
    url: HttpUrl
    title: str = Field(min_length=1, max_length=200)
    summary: str = Field(max_length=500)
    body: Optional[str] = Field(None, min_length=20, max_length=100_000)
    tags: set[str]


class Contact(BaseModel):
    email: EmailStr
    backup_email: str = Field(pattern=r"^[^@]+@[^@]+\.[^@]+$")
    phone: str = Field(pattern=r"^\+?[\d\s\-()]{7,20}$")
    handle: constr(pattern=r"^[a-z]+$", min_length=3, max_length=12)
    country: str = Field(pattern=r"(?i)^[a-z]{2}$")
    name: str = Field(pattern=r"^\p{Lu}[\p{L}\-' ]*$")


class Line(BaseModel):
    sku: str = Field(pattern=r"^[A-Z]{2}\-[0-9]{4}$")
    quantity: PositiveInt
    price: float = Field(ge=0, multiple_of=0.01)


class Invoice(BaseModel):
    id: UUID
    lines: list[Line] = Field(min_length=1, max_length=1000)
    total: Decimal
    tax: Decimal = Field(max_digits=5, decimal_places=2)


class Meeting(BaseModel):
    key: UUID4
    day: date
    starts: datetime
    reminder: time
    lasts: timedelta


class Colour(str, Enum):
    red = "red"
    green = "vert é"


class Priority(IntEnum):
    low = 1
    high = 10


class Ticket(BaseModel):
    colour: Colour = Field(Colour.red, description="A reference with keywords beside it")
    priority: Priority
    labels: set[Literal["bug", "docs", "ui"]]
    watchers: frozenset[conint(ge=1, le=4)]


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    barks: float = 0


class Owner(BaseModel):
    pets: list[Annotated[Union[Cat, Dog], Field(discriminator="kind")]]
    favourite: Union[Cat, Dog, None]


class Tree(BaseModel):
    label: str
    children: list["Tree"] = Field([], max_length=2)


class Point(NamedTuple):
    x: float
    y: float


class Shape(BaseModel):
    origin: Point
    size: tuple[PositiveInt, PositiveInt]
    path: tuple[float, ...]
    named: tuple[str, int, bool]


class Scores(BaseModel):
    by_name: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(min_length=1, max_length=3)
    by_colour: dict[Colour, int]
    by_code: dict[constr(pattern=r"^[A-Z]{3}$"), bool]
    extra: dict[str, Any]


class Host(BaseModel):
    model_config = ConfigDict(extra="forbid")
    address: Union[IPv4Address, IPv6Address]
    port: int = Field(gt=0, lt=65536)
    offset: int = Field(ge=-(2**63), le=2**63 - 1)
    block: int = Field(multiple_of=512, gt=0)


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    from_: str = Field(alias="from")
    value: Any
    blob: bytes
    file: Path


class Page(BaseModel, Generic[T]):
    items: list[T]
    cursor: Union[str, int, None] = None


class Account(BaseModel):
    model_config = ConfigDict(regex_engine="python-re")
    password: str = Field(pattern=r"^(?=.*[A-Z])(?=.*\d).{8,}$", max_length=32)
    slug: str = Field(pattern=r"\A(?P<word>[a-z0-9]+)(-[a-z0-9]+)*\Z")


class Tag(BaseModel):
    model_config = ConfigDict(frozen=True)
    colour: Colour
    pinned: bool


class Board(BaseModel):
    tags: set[Tag]
    cells: set[tuple[bool, bool]]


class Place(BaseModel):
    latitude: float = Field(ge=-90, le=90)
    longitude: float = Field(gt=-180, le=180)
    accuracy: float = Field(gt=0, lt=1e-3)


Names = RootModel[list[constr(min_length=1)]]
MODELS = [Solution, Article, Contact, Invoice, Meeting, Ticket, Owner, Tree, Shape, Scores, Host, Loose]
MODELS += [Page[Step], Account, Board, Place, Names]


async def tools_of(package):
    server = StdioServerParameters(command=sys.executable, args=["-m", package.replace("-", "_")])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        return {tool.name: tool.model_dump(by_alias=True)["inputSchema"] for tool in (await session.list_tools()).tools}


def source(package, schemas, how, licence=None):
    return {"package": package, "version": version(package), "how": how, "licence": licence, "schemas": schemas}


sources = [
    source("pydantic", {model.__name__: model.model_json_schema() for model in MODELS}, "model_json_schema"),
    source("openai", {model.__name__: to_strict_json_schema(model) for model in MODELS}, "to_strict_json_schema"),
]
for package in ["mcp-server-fetch", "mcp-server-git", "mcp-server-time"]:
    sources.append(source(package, asyncio.run(tools_of(package)), "tools/list", "MIT, Anthropic, PBC"))
OUT.mkdir(exist_ok=True)
(OUT / "python.json").write_text(json.dumps(sources) + "\n")
