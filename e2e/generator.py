"""Seeded tables, and queries that have one right answer.

A query is written once for both dialects: `[a;b]` is `a` in Druid and `b` in DuckDB, and `@t` is
the table `t` of whichever loading is asked.
"""

import re
from datetime import datetime, timedelta
from random import Random

SIZES = {"t": 300, "u": 200, "v": 60}
# Spans a leap day and the end of a month.
START, HOURS = datetime(2024, 2, 28, 12), 50
WORDS = ["a", "", "ab", "b", "Ab", "abc", " a ", "é", "a_c", "10", "9", "null"]
SCHEMA = {"id": "long", "a": "long", "b": "long", "d": "double", "s": "string", "w": "string"}
COLUMNS = {"long": ["a", "a", "b"], "double": ["d"], "string": ["s", "w"], "time": ["__time"]}

# Sums stay exact and far from overflow. Nothing gives -0.0, which the dialects group differently.
# Forms are separated by ` | ` or a new line. `{any}` is one type throughout a form.
FORMS = {
    "long": """({long} + {long}) | ({long} - {long}) | ({long} * {digit}) | ABS({long})
        ({long} [/;//] {digit}) | ({long} [/;//] NULLIF({long}, 0)) | MOD({long}, {digit})
        LENGTH({string}) | STRPOS({string}, 'b') | CAST([;TRUNC]({double}) AS BIGINT)
        EXTRACT(HOUR FROM {time}) | EXTRACT(DAY FROM {time}) | EXTRACT([DOW;ISODOW] FROM {time})""",
    "double": """({double} + {double}) | ({double} - {long}) | ({double} * {digit})
        ({double} / 4) | ABS({double}) | FLOOR({double}) | CAST({long} AS DOUBLE)""",
    "string": """({string} || {string}) | UPPER({string}) | LOWER({string}) | TRIM({string})
        REVERSE({string}) | REPLACE({string}, 'a', 'bb') | CAST({long} AS VARCHAR)
        [;NULLIF(]SUBSTRING({string}, {digit}, {digit})[;, '')]
        [TIME_FORMAT;STRFTIME]({time}, ['MM-dd HH';'%m-%d %H'])""",
    "time": """({time} + INTERVAL '{digit}' HOUR) | ({time} - INTERVAL '{digit}' DAY)
        DATE_TRUNC('day', {time}) | DATE_TRUNC('month', {time})
        [FLOOR(;DATE_TRUNC('hour', ]{time}[ TO HOUR;])
        [TIME_FLOOR(;TIME_BUCKET(INTERVAL 6 HOUR, ]{time}[, 'PT6H';])""",
    "value": """CASE WHEN {test} THEN {any} ELSE {any} END | CASE WHEN {test} THEN {any} END
        COALESCE({any}, {any}) | NULLIF({any}, {any}) | GREATEST({any}, {any})""",
    "test": """({any} {compare} {literal}) | ({any} {compare} {any}) | ({long} {compare} {double})
        ({column} {compare} {literal}) | ({any} {not}BETWEEN {literal} AND {any})
        ({any} {not}IN ({literal}, {literal}, {literal})) | ({column} {not}IN ({literal}, NULL))
        ({any} IS {not}NULL) | ({any} IS {not}DISTINCT FROM {any})
        ({string} {not}LIKE {pattern}) | ({string} {not}ILIKE {pattern})""",
    "logic": """({test} AND {test}) | ({test} OR {test}) | ({test} OR {test}) | (NOT {test})
        ({test} IS {not}TRUE) | ({test} IS {not}FALSE)""",
    "aggregate": "COUNT(*) | COUNT({any}) | SUM({long}) | SUM({double}) | MIN({any}) | MAX({any})",
    "distinct": "COUNT(DISTINCT {any}) | SUM(DISTINCT {long}) | SUM(DISTINCT {double})",
    "median": "MEDIAN({long}) | MEDIAN({double})",
    "having": "COUNT(*) {compare} {digit} | SUM({long}) {compare} {digit} | MAX({any}) IS NOT NULL",
    "compare": "= | <> | < | <= | > | >=",
    "digit": "1 | 2 | 3 | 5",
    "pattern": "'a%' | '%b' | '%a%' | '_' | 'a_c' | '%' | '' | 'a!_%' ESCAPE '!'",
    "direction": "ASC[; NULLS FIRST] | DESC[; NULLS LAST] | ASC NULLS LAST | DESC NULLS FIRST",
    "side": "INNER | LEFT | RIGHT | FULL",
    "set": "UNION | UNION ALL | INTERSECT | EXCEPT",
    "rank": "RANK() | DENSE_RANK() | PERCENT_RANK() | CUME_DIST()",
    "place": "ROW_NUMBER() | NTILE({digit}) | LAG({any}) | LEAD({any}, {digit})",
    "rows": """UNBOUNDED PRECEDING AND CURRENT ROW | {digit} PRECEDING AND {digit} FOLLOWING
        CURRENT ROW AND UNBOUNDED FOLLOWING | 5 PRECEDING AND {digit} PRECEDING
        {digit} FOLLOWING AND 5 FOLLOWING""",
    # Druid allows no offsets in a RANGE.
    "range": """UNBOUNDED PRECEDING AND CURRENT ROW | CURRENT ROW AND UNBOUNDED FOLLOWING
        CURRENT ROW AND CURRENT ROW | UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING""",
}


def druid(query, loading):
    return re.sub(r"\[(.*?);.*?\]", r"\1", query).replace("@", f"{loading}_")


def duck(query):
    return re.sub(r"\[.*?;(.*?)\]", r"\1", query).replace("@", "")


def tables(seed):
    random = Random(seed)

    def skewed(values):
        return None if random.random() < 0.15 else values[int(len(values) * random.random() ** 2)]

    def row(number):
        return {
            "__time": (START + timedelta(minutes=15 * random.randrange(HOURS * 4))).isoformat(),
            "id": number,
            "a": skewed([1, 0, 2, -1, 3, 5, -3, 8]),
            "b": skewed(range(-40, 5000, 7)),
            "d": skewed([n / 4 for n in range(-8, 40)]),
            "s": skewed(WORDS[:5]),
            "w": skewed(WORDS[::-1]),
        }

    return {name: [row(number) for number in range(size)] for name, size in SIZES.items()}


class Generator(Random):
    """`scope` is a string of the tables' aliases, which are single letters."""

    def fill(self, form, scope="x", depth=2, kind=None):
        kind = kind or self.kind()
        return re.sub(r"\{(\w+)\}", lambda hole: self.part(hole[1], scope, depth, kind), form)

    def part(self, name, scope, depth, kind):
        name = kind if name == "any" else name
        if name == "column" or (name in COLUMNS and (depth <= 0 or self.random() < 0.3)):
            if name != "column" and self.random() < 0.15:
                return self.literal(name)
            return f"{self.choice(scope)}.{self.choice(COLUMNS.get(name, COLUMNS[kind]))}"
        if name in COLUMNS:
            rule, kind = ("value", name) if self.random() < 0.3 else (name, None)
            return self.fill(self.form(rule), scope, depth - 1, kind)
        if name == "test":
            rule = "logic" if depth > 0 and self.random() < 0.4 else "test"
            return self.fill(self.form(rule), scope, depth - 1)
        if name == "literal":
            return self.literal(kind)
        if name == "table":
            return "@" + self.choice(list(SIZES))
        if name == "not":
            return self.choice(["", "NOT "])
        return self.fill(self.form(name), scope, depth)

    def form(self, rule):
        return self.choice(re.split(r" \| |\n +", FORMS[rule]))

    def kind(self):
        return self.choice(["long", "long", "string", "string", "double", "time"])

    def literal(self, kind):
        return {
            "long": str(self.randint(-3, 8)),
            # DuckDB would read a decimal.
            "double": f"[;CAST(]{self.randint(-8, 20) / 4}[; AS DOUBLE)]",
            "string": f"'{self.choice(WORDS)}'",
            "time": f"TIMESTAMP '{START + timedelta(minutes=30 * self.randrange(HOURS * 2))}'",
        }[kind]

    def some(self, form, scope="x", least=1):
        return [self.fill(form, scope) for _ in range(self.randint(least, 3))]

    def maybe(self, form, scope="x"):
        return self.fill(form, scope) if self.random() < 0.5 else ""

    def source(self):
        return self.fill("{table} x") + self.maybe(" WHERE {test}")

    def select(self, items, source):
        return (
            f"SELECT {', '.join(f'{item} AS c{n}' for n, item in enumerate(items))} FROM {source}"
        )

    def group(self, aggregate, source, scope="x", limit=False):
        keys = self.some("{any}", scope, least=0)[:2]
        aggregates = self.some(aggregate, scope)
        items = keys + [item + self.maybe(" FILTER (WHERE {test})", scope) for item in aggregates]
        query = self.select(items, source)
        if keys:
            query += " GROUP BY " + ", ".join(str(n + 1) for n in range(len(keys)))
            query += self.maybe(" HAVING {having}", scope)
        return query + (self.limit(len(items)) if limit else "")

    def limit(self, width):
        """Sorts by every column, so rows that tie are equal."""
        keys = [self.fill(f"{n + 1} {{direction}}") for n in self.sample(range(width), width)]
        offset = " OFFSET 2" if self.random() < 0.2 else ""
        return f" ORDER BY {', '.join(keys)} LIMIT {self.choice([1, 5, 40])}{offset}"

    def expressions(self):
        items = [self.fill(form, depth=3) for form in ["{any}", "{any}", "{any}", "{test}"]]
        return self.select(["x.id", *items], self.fill("{table} x"))

    def filters(self):
        return self.fill("SELECT x.id FROM {table} x WHERE {test}", depth=3)

    def groups(self):
        return self.group(self.choice(["{aggregate}"] * 4 + ["AVG({double})"]), self.source())

    def distinct_aggregates(self):
        return self.group("{distinct}", self.source())

    def medians(self):
        return self.group("{median}", self.source())

    def top_groups(self):
        return self.group("{aggregate}", self.source(), limit=True)

    def top_rows(self):
        items = self.some("{any}")
        query = self.select(items, self.source())
        if self.random() < 0.4:
            return query + self.fill(" ORDER BY {column} {direction}, x.id LIMIT 20")
        return query.replace("SELECT", "SELECT" + self.maybe(" DISTINCT")) + self.limit(len(items))

    def grouping_sets(self):
        keys = ["x.a", "x.s", "x.w", "x.d", "MOD(x.b, 3)", "DATE_TRUNC('day', x.__time)"]
        p, q, r = keys = self.sample(keys, 3)
        forms = [f"ROLLUP ({p}, {q}, {r})", f"CUBE ({p}, {q}, {r})", f"{p}, ROLLUP ({q}, {r})"]
        forms += [f"GROUPING SETS (({p}, {q}), ({r}), {last})" for last in ["()", f"({q}, {r})"]]
        grouping = f"GROUPING({', '.join(self.sample(keys, self.randint(1, 3)))})"
        query = self.select([*keys, grouping, *self.some("{aggregate}")], self.source())
        return f"{query} GROUP BY {self.choice(forms)}" + self.maybe(" HAVING {having}")

    def compared(self, operator="=", left="x", right="y"):
        kind = self.kind()
        sides = [self.fill(self.choice(["{column}", "{any}"]), s, 1, kind) for s in (left, right)]
        return self.fill(f" {operator} ").join(sides)

    def join(self, condition):
        left, right = self.choice([("@t", "@v"), ("@v", "@u"), ("@v", "@v")])
        if not condition:
            return f"{left} x CROSS JOIN {right} y"
        return self.fill(f"{left} x {{side}} JOIN {right} y ON {condition}", "xy")

    def over_join(self, condition):
        source, scope = self.join(condition), "xy"
        if self.random() < 0.3:
            source += self.fill(" {side} JOIN @u z ON z.id = {long}", scope, depth=1)
            scope += "z"
        source += self.maybe(" WHERE {test}", scope)
        # A join may give thousands of rows, too many to fetch each time.
        if self.random() < 0.7:
            return self.group("{aggregate}", source, scope)
        return self.select(["x.id", "y.id", self.fill("{any}", scope)], source) + self.limit(3)

    def equality_joins(self):
        return self.over_join(self.compared() + self.choice(["", f" AND {self.compared()}"]))

    def other_joins(self):
        equal, alike = self.compared(), self.compared("IS NOT DISTINCT FROM")
        forms = [f"{equal} AND {{test}}", f"{equal} OR {{test}}", self.compared("{compare}")]
        return self.over_join(self.choice([*forms, alike, "{test}", None]))

    def subquery_test(self, correlated=False):
        kind = self.kind()
        where = self.fill("{test}", "y")
        if correlated:
            where = "y.{0} = x.{0} AND {1}".format(self.choice("absw"), where)
        outer, inner = (self.fill("{any}", scope, 1, kind) for scope in "xy")
        rest = f"FROM {{table}} y WHERE {where}"
        forms = [
            f"{outer} {{not}}IN (SELECT {inner} {rest})",
            f"{outer} {{compare}} {self.choice(['ANY', 'ALL'])} (SELECT {inner} {rest})",
            f"{{not}}EXISTS (SELECT 1 {rest})",
            # An aggregate of no column might be taken for one of the outer query.
            f"{outer} {{compare}} (SELECT MAX(y.{self.choice(COLUMNS[kind])}) {rest})",
            f"{{long}} {{compare}} (SELECT COUNT(*) {rest})",
        ]
        return f"({self.fill(self.choice(forms))})"

    def subqueries(self, correlated=False):
        test = self.subquery_test(correlated)
        if self.random() < 0.4:
            return self.select(["x.id", test], self.source())
        return self.fill(f"SELECT x.id FROM {{table}} x WHERE {test}") + self.maybe(" OR {test}")

    def correlated_subqueries(self):
        return self.subqueries(correlated=True)

    def set_operations(self):
        kinds = [self.kind() for _ in range(self.randint(1, 2))]
        query, *others = (
            self.select([self.fill("{any}", "x", 1, kind) for kind in kinds], self.source())
            for _ in range(self.randint(2, 3))
        )
        query += "".join(self.fill(" {set} ") + other for other in others)
        return query + (self.limit(len(kinds)) if self.random() < 0.3 else "")

    def window(self, function=None):
        """A function that tells peers apart gets a total order."""
        order = self.maybe("PARTITION BY {column} ") + self.fill("ORDER BY {column} {direction}")
        forms = [
            f"{{rank}} OVER ({order})",
            f"{{place}} OVER ({order}, x.id)",
            f"{{aggregate}} OVER ({order})",
            f"{{aggregate}} OVER ({self.maybe('PARTITION BY {column}')})",
            f"{{aggregate}} OVER ({order}, x.id ROWS BETWEEN {{rows}})",
            f"{{aggregate}} OVER ({order} RANGE BETWEEN {{range}})",
        ]
        return self.fill(f"{function} OVER ({order}, x.id)" if function else self.choice(forms))

    def windows(self):
        return self.select(["x.id", self.window(), self.window()], self.source())

    def qualify(self):
        window = self.window(self.choice(["ROW_NUMBER()", "COUNT({column})", "SUM(x.a)"]))
        query = self.select(["x.id", self.window()], self.source())
        return query + self.fill(f" QUALIFY {window} {{compare}} {{digit}}")

    def partition(self, kind):
        """A query with no WHERE, and a test of its rows."""
        if kind == "joins":
            query = f"SELECT x.id, y.id FROM {self.join('x.id = y.a')}"
            return query, self.fill("{test}", "xy", depth=3)
        query = self.fill("SELECT x.id FROM {table} x")
        if kind == "filters":
            return query, self.fill("{test}", depth=3)
        return query, self.subquery_test(correlated=kind == "correlated_subqueries")
