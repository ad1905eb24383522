"""What a venue of your own is built from. The recipe is in docs/extending.md."""

from truetune.core.clock import Window as Window
from truetune.core.digest import digest as digest
from truetune.core.ledger import Decisions as Decisions
from truetune.core.ledger import Ledger as Ledger
from truetune.core.ledger import Ledgers as Ledgers
from truetune.core.paper import Paper as Paper
from truetune.core.paper import PaperFills as PaperFills
from truetune.core.paper import Recorded as Recorded
from truetune.core.protocols import Data as Data
from truetune.core.protocols import ModelSignal as ModelSignal
from truetune.core.protocols import NullModel as NullModel
from truetune.core.protocols import Signal as Signal
from truetune.core.protocols import Simulator as Simulator
from truetune.core.report_items import Chart as Chart
from truetune.core.report_items import PriceLine as PriceLine
from truetune.core.report_items import Series as Series
from truetune.core.report_items import Table as Table
from truetune.core.space import Space as Space
from truetune.core.strategy import Strategy as Strategy
from truetune.core.venue import Resolver as Resolver
from truetune.core.venue import StrategySpec as StrategySpec
from truetune.core.venue import Venue as Venue
