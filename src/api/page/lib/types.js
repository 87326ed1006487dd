// The shapes of the API that the page uses. /v1/openapi.json is the full reference.

/** @typedef {string | string[]} Names */
/** @typedef {"users" | "entries"} Unit */
/** @typedef {{field: string, op: string, value?: unknown}} Filter */

/**
 * A step or an exclusion.
 * @typedef {{event_type: Names, filters?: Filter[], step_index?: number, from_step?: number, to_step?: number}} Rule
 */

/**
 * @typedef {object} Definition
 * @property {string} funnel_id
 * @property {string} [tenant_id]
 * @property {string} [name]
 * @property {Rule[]} steps
 * @property {string} [conversion_window]
 * @property {number} [conversion_window_hours]
 * @property {string} [order_mode]
 * @property {string} [timezone]
 * @property {Names[]} [segments]
 * @property {string[]} [hold_constant]
 * @property {Rule[]} [exclusions]
 * @property {Names} [aggregate_by]
 * @property {boolean} [live]
 * @property {boolean} [outcomes]
 * @property {string} [created_at]
 */

/**
 * @typedef {object} Saved
 * @property {Definition} definition
 * @property {string | null} version
 * @property {string} etag
 * @property {"api" | "file"} origin
 * @property {string} [problem] why it is set aside
 */

/** @typedef {{funnels: Saved[], set_aside?: Saved[]}} FunnelList */
/** @typedef {{role: "read" | "write" | "admin", tenants: string[], authenticated: boolean}} Session */
/** @typedef {{event_types: Record<string, string[]>, fields: Record<string, string[]>}} Suggestions */

/**
 * @typedef {object} Query
 * @property {string} tenant_id
 * @property {string} [funnel_id]
 * @property {Definition} [funnel]
 * @property {string | {start?: string, end?: string}} [time_range]
 * @property {Names} [segment_by]
 * @property {string} [cohort_by]
 * @property {Filter[]} [filters]
 * @property {Unit} [count_by]
 * @property {boolean} [complete_only]
 * @property {string} [source]
 */

/** @typedef {{mean_s: number, median_s: number | null, p90_s: number | null}} Times */

/**
 * @typedef {object} StepRow
 * @property {number} step_index
 * @property {Names} event_type
 * @property {number} count
 * @property {number} entries
 * @property {number | null} users
 * @property {number | null} conversion_rate
 * @property {number | null} overall_rate
 * @property {number} entries_in_progress
 * @property {number} entries_dropped
 * @property {Times | null} time_from_previous
 */

/** @typedef {{date: string, hour?: string, window_closed: boolean, steps: StepRow[]}} Cohort */
/** @typedef {{steps: StepRow[], cohorts: Cohort[]} & Record<string, unknown>} Segment */

/**
 * @typedef {object} Answer
 * @property {string} funnel_version
 * @property {Unit} count_by
 * @property {StepRow[]} steps
 * @property {Times | null} time_to_convert
 * @property {Cohort[]} cohorts
 * @property {Segment[]} segments
 * @property {string | null} as_of
 * @property {"realtime" | "batch"} data_freshness
 * @property {string[]} warnings
 */

/** @typedef {{user_id: string, entered_at: string, reached_at: string, in_progress: boolean}} Person */
/** @typedef {{total: number, as_of: string | null, warnings: string[]}} Listing */
/** @typedef {Listing & {users: Person[], next: string | null}} People */
/** @typedef {Listing & {paths: {events: string[], users: number}[]}} Paths */
/** @typedef {{job_id: string, status: string, progress: number, error: string | null}} Job */

/**
 * @typedef {object} Partition
 * @property {number} partition
 * @property {string | null} owner
 * @property {number} epoch
 * @property {number} offset
 * @property {number | null} lag
 * @property {{topic: string, partition: number, offset: number, lag: number}[]} inputs
 * @property {number | null} exchange_lag
 * @property {boolean} behind
 * @property {string | null} paused
 * @property {string | null} watermark
 * @property {number | null} state_bytes
 * @property {number | null} checkpoint_age_s
 */

/**
 * @typedef {object} Status
 * @property {boolean} caught_up
 * @property {number} records_read
 * @property {number} records_stored
 * @property {string | null} as_of
 * @property {string | null} exchange_topic
 * @property {string[]} warnings
 * @property {Partition[]} partitions
 */

/** @typedef {{at: string, partition: number, offset: number, explanation: string, excerpt: string}} Rejected */

/**
 * What a view is opened with.
 * @typedef {object} Context
 * @property {Session} session
 * @property {string} tenant
 * @property {import("./url.js").Params} params
 * @property {AbortSignal} signal fires when the view is left
 * @property {() => void} reopen builds the view anew, as when its funnel has changed
 */

/**
 * @typedef {object} View
 * @property {string} title
 * @property {HTMLElement} element
 * @property {(params: import("./url.js").Params) => void} [update] takes the parameters at first and when they change
 * @property {() => boolean} [isDirty] whether leaving would lose what was typed
 */

export {};
