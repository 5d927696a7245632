// Admits, routes and counts requests, in nginx's njs. It keeps to the language of njs 0.7.
//
// Tenants, keys and routes are read from their volumes, so no change needs a reload, which would close kept-alive
// connections. Counters are files in memory. nginx runs one worker and no handler waits, so they need no lock.
import crypto from 'crypto';
import fs from 'fs';

const ATTEMPTS = 4;  // Each takes two of the ten internal redirects that nginx allows.
const BURST_SECONDS = 10;
const HANDOVER_SECONDS = 30;
const BUCKETS = [0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900];
const GENERATING = ['/v1/chat/completions', '/v1/completions', '/v1/responses', '/v1/messages'];
const COUNTING = ['/v1/responses/input_tokens', '/v1/messages/count_tokens'];
const POOLING = ['/v1/embeddings', '/v1/classify', '/v1/pooling', '/v1/rerank'];
// The rest of nvext chooses workers, priority or cache, or has a worker upload to an address.
const HARMLESS_NVEXT = ['extra_fields', 'greed_sampling', 'max_thinking_tokens', 'token_data', 'use_raw_prompt'];
const ANTHROPIC_ERRORS = {
    401: 'authentication_error', 404: 'not_found_error', 413: 'request_too_large', 429: 'rate_limit_error',
    502: 'api_error', 500: 'api_error', 503: 'overloaded_error', 504: 'api_error',
};
const UNREACHED = 521;

function orElse(absent, look) {
    try {
        return look();
    } catch (error) {
        if (error.code === 'ENOENT') return absent;
        throw error;
    }
}

const read = path => orElse('', () => fs.readFileSync(path, 'utf8'));
const sha256 = text => crypto.createHash('sha256').update(text).digest('hex');
const state = (r, name) => `${r.variables.state}/${name}`;

// The index

// A tenant that moves to another Secret gets new pods. This one lacks that Secret, and keeps to the old one for a while.
function keyFiles(r, tenants) {
    const mounted = orElse([], () => fs.readdirSync(r.variables.keys));
    const before = JSON.parse(read(state(r, 'key-files')) || '[]'), now = Date.now() / 1000;
    const files = tenants.map(tenant => mounted.includes(tenant.keyFile.split('/')[0])
        ? {tenant: tenant.name, file: tenant.keyFile, seen: now}
        : before.find(each => each && each.tenant === tenant.name && now - each.seen < HANDOVER_SECONDS));
    fs.writeFileSync(state(r, 'key-files'), JSON.stringify(files));
    return files.map(each => each && `${r.variables.keys}/${each.file}`);
}

function indexKeys(r, tenants) {
    const owners = {}, files = keyFiles(r, tenants);
    tenants.forEach((tenant, at) => {
        (files[at] && orElse(false, () => fs.statSync(files[at]).isFile()) ? read(files[at]) : '').split('\n').map(line => line.trim()).forEach(key => {
            if (key === '') return;
            const digest = sha256(key);
            // A key that two tenants have identifies neither.
            owners[digest] = owners[digest] === undefined || owners[digest] === tenant ? tenant : null;
        });
    });
    return Object.keys(owners).map(digest => `key ${digest} ${JSON.stringify(owners[digest])}`);
}

// One line for each key and model, so that a request parses only its own. It is made again each second.
function index(r) {
    const worker = `${r.variables.pid} `, stamp = `${worker}${Math.floor(Date.now() / 1000)}\n`;
    const known = read(state(r, 'index'));
    if (known.startsWith(stamp)) return known;
    if (!known.startsWith(worker)) {  // The requests of a worker that crashed were never counted out.
        fs.readdirSync(state(r, 'running')).forEach(name => fs.unlinkSync(state(r, `running/${name}`)));
    }
    const table = JSON.parse(read(r.variables.table));
    const lines = table.tenants.length ? indexKeys(r, table.tenants) : ['open {"name":""}'];
    table.models.forEach(model => lines.push(`model ${sha256(model.name)} ${JSON.stringify(model.variants)}`));
    lines.push(`version ${JSON.stringify(table.version)}`);
    const made = `${stamp}${lines.join('\n')}\n`;
    fs.writeFileSync(state(r, 'index'), made);
    return made;
}

function lookUp(text, name) {
    const at = text.indexOf(`\n${name} `);
    return at < 0 ? null : JSON.parse(text.slice(at + name.length + 2, text.indexOf('\n', at + 1)));
}

// Errors

const speaksAnthropic = r => r.variables.path.startsWith('/v1/messages') || !!r.headersIn['Anthropic-Version'];

function errorBody(r, status, code, message) {
    if (speaksAnthropic(r)) {
        return JSON.stringify({type: 'error', error: {type: ANTHROPIC_ERRORS[status] || 'invalid_request_error', message}});
    }
    const type = status === 429 ? 'rate_limit_error' : status < 500 ? 'invalid_request_error' : 'server_error';
    return JSON.stringify({error: {message, type, param: null, code}});
}

function fail(r, status, code, message) {
    r.return(status, errorBody(r, status, code, message));
}

// For the errors that nginx raises itself.
function ownError(r) {
    const status = Number(r.variables.status);
    const known = {
        413: ['request_too_large', `The request's body is larger than the limit of ${r.variables.body_limit} MiB.`],
        502: ['bad_gateway', 'The connection to the model was lost before it answered.'],
        504: ['gateway_timeout', 'The model did not answer in time.'],
    }[status];
    const other = status < 500
        ? ['bad_request', 'The request is not valid HTTP, has too large a header, or needs HTTPS.']
        : ['internal_error', 'The endpoint failed.'];
    return errorBody(r, status, (known || other)[0], (known || other)[1]);
}

// Admission, before the body is read

function identify(r) {
    const text = index(r), bearer = r.headersIn['Authorization'] || '';
    const offered = [r.headersIn['X-Api-Key'], bearer.slice(0, 7).toLowerCase() === 'bearer ' && bearer.slice(7)];
    const found = offered.filter(Boolean).map(key => lookUp(text, `key ${sha256(key.trim())}`)).find(Boolean);
    return found || lookUp(text, 'open');
}

// Takes one request from the tenant's allowance, or returns the seconds until there is one.
function pace(r, tenant) {
    const file = state(r, `due/${tenant.name}`), now = Date.now() / 1000, interval = 60 / tenant.perMinute;
    const slack = Math.max(0, BURST_SECONDS - interval);
    // At most what the present rate could have run up, so that a raised limit holds at once.
    const due = Math.min(Math.max(Number(read(file)), now), now + slack + interval);
    if (due - now > slack) return due - now - slack;
    fs.writeFileSync(file, String(due + interval));
    return 0;
}

const runningFile = r => state(r, `running/${r.variables.tenant || '_'}`);

// Returns the status of a refusal, or nothing.
function admit(r) {
    const v = r.variables, path = v.path;
    const refuse = (status, code, message) => {
        v.refusal = errorBody(r, status, code, message);
        return String(status);
    };
    const listing = path === '/v1/models' || path.startsWith('/v1/models/');
    if (!listing && !GENERATING.concat(COUNTING, POOLING).includes(path)) {
        return refuse(404, 'unknown_route', 'No such path. Try POST /v1/chat/completions.');
    }
    const tenant = identify(r);
    if (!tenant) {
        return refuse(401, 'invalid_api_key', 'Send a valid API key, as "Authorization: Bearer KEY" or "x-api-key: KEY".');
    }
    v.tenant = tenant.name;
    if (r.method !== (listing ? 'GET' : 'POST')) {
        return refuse(405, 'method_not_allowed', `This path takes ${listing ? 'GET' : 'POST'}.`);
    }
    if (listing) {
        v.admitted = 'listing';
        return '';
    }
    const running = Number(read(runningFile(r)));
    if (tenant.concurrent && running >= tenant.concurrent) {
        return refuse(429, 'concurrency_limit_exceeded', 'This key has too many requests running. Retry when one ends.');
    }
    const wait = tenant.perMinute ? Math.ceil(pace(r, tenant)) : 0;
    if (wait) {
        v.wait = wait;
        return refuse(429, 'rate_limit_exceeded', `This key has sent too many requests. Retry in ${wait} s.`);
    }
    fs.writeFileSync(runningFile(r), String(running + 1));
    v.admitted = 'running';
    v.salt = tenant.salt || '';
    v.priority = tenant.priority || 0;
    v.tier = (tenant.priority || 0) + 1;
    return '';
}

// Routing

function listModels(r) {
    const cards = JSON.parse(read(r.variables.table)).models.map(model => speaksAnthropic(r)
        ? {id: model.name, type: 'model', display_name: model.name, created_at: '1970-01-01T00:00:00Z'}
        : {id: model.name, object: 'model', created: 0, owned_by: 'tandem'});
    if (r.variables.path === '/v1/models') {
        return r.return(200, JSON.stringify({object: 'list', data: cards, has_more: false}));
    }
    const card = cards.find(each => `/v1/models/${each.id}` === r.variables.path);
    return card ? r.return(200, JSON.stringify(card)) : noSuchModel(r);
}

function noSuchModel(r) {
    fail(r, 404, 'model_not_found', 'No such model. GET /v1/models lists those that this endpoint serves.');
}

// What is sure to reach the prompt. A template may leave out the assistant's earlier reasoning.
function texts(value, found) {
    if (typeof value === 'string') {
        found.push(value);
    } else if (Array.isArray(value)) {
        value.forEach(item => texts(item, found));
    } else if (value && typeof value === 'object' && value.role !== 'assistant') {
        texts(value.content || value.text, found);
    }
    return found;
}

const IMAGE_PARTS = ['image_url', 'image', 'input_image'];

// The parts of every message, in any of the APIs, with those inside a tool's result.
function parts(list, found) {
    if (Array.isArray(list)) {
        list.filter(part => part && typeof part === 'object').forEach(part => {
            found.push(part);
            parts(part.content || part.output, found);
        });
    }
    return found;
}

// vLLM caches media under a `uuid` that the client gives, and mixes no salt into it.
const namesMedia = part => ['image_url', 'video_url', 'audio_url'].some(
    kind => (part.type === kind && part.uuid) || (part[kind] && part[kind].uuid));

// No more than the tokens of prompt and reply: a word is at least one token. It stops counting past `enough`.
function fewestTokens(body, enough) {
    let count = [body.max_completion_tokens, body.max_tokens, body.max_output_tokens].find(each => typeof each === 'number') || 0;
    if (Array.isArray(body.prompt)) {  // Token ids, or a batch whose prompts each have the context to themselves.
        return count + (typeof body.prompt[0] === 'number' ? body.prompt.length : 0);
    }
    texts([body.prompt, body.system, body.instructions, body.messages, body.input], []).some(text => {
        count += text.split(' ', 2 * enough).filter(Boolean).length;
        return count > enough;
    });
    return count;
}

// The variants to try, in order: shorter contexts first, and equal ones by a weighted draw.
function candidates(r, body, variants) {
    const longest = Math.max.apply(null, variants.map(each => each.context));
    const shorter = variants.map(each => each.context).filter(context => context < longest);
    const generating = GENERATING.includes(r.variables.path), counting = COUNTING.includes(r.variables.path);
    const fewest = shorter.length && generating ? fewestTokens(body, Math.max.apply(null, shorter)) : 0;
    const usable = variants.filter(each => each.context === longest || each.context >= fewest);
    usable.forEach(each => each.draw = -Math.log(1 - Math.random()) / each.weight);
    // Any variant can count tokens, so that wakes none if one is awake.
    return usable.sort((a, b) => (counting && a.asleep - b.asleep) || a.context - b.context || a.draw - b.draw);
}

// `left` includes the variants that are down, since they tell a request that is too long from one that must wait.
function attempt(r, left) {
    const v = r.variables, up = left.filter(each => each.address);
    if (!up.length) return fail(r, 503, 'model_unavailable', 'No deployment that could serve this request is available.');
    v.attempts = Number(v.attempts) + 1;
    const last = Number(v.attempts) === ATTEMPTS;
    const chosen = last ? up.find(each => each.context === up[up.length - 1].context) : up[0];
    const others = last ? [] : left.filter(each => each !== chosen);
    v.deployment = chosen.name;
    v.router = chosen.address;
    v.context = chosen.context;
    v.others = JSON.stringify(others);
    r.internalRedirect(others.length ? '@tentative' : '@final');
}

function route(r) {
    // If admit threw, nginx saw no refusal.
    if (!r.variables.admitted) return fail(r, 500, 'internal_error', 'The endpoint failed.');
    if (r.method === 'GET') return listModels(r);
    let body;
    try {
        body = JSON.parse(r.requestText);
    } catch (error) {
        body = null;
    }
    if (!body || typeof body.model !== 'string') {
        return fail(r, 400, 'invalid_json', 'The body must be a JSON object with a "model", at most 32 levels deep.');
    }
    const variants = lookUp(index(r), `model ${sha256(body.model)}`);
    if (!variants) return noSuchModel(r);
    r.variables.model = body.model;
    const extension = body.nvext || {};
    if (Object.keys(extension).some(name => extension[name] !== null && !HARMLESS_NVEXT.includes(name))) {
        return fail(r, 400, 'forbidden_field', `At this endpoint, nvext may hold only ${HARMLESS_NVEXT.join(', ')}.`);
    }
    const content = parts(body.input, parts(body.messages, []));
    if (r.variables.salt && content.some(namesMedia)) {
        return fail(r, 400, 'forbidden_field', 'At this endpoint, media may have no "uuid". Send it whole, without one.');
    }
    const seeing = content.some(part => IMAGE_PARTS.includes(part.type)) ? variants.filter(each => each.images) : [];
    attempt(r, candidates(r, body, seeing.length ? seeing : variants));
}

// nginx drops the body of an error that it intercepts. So a tentative request takes a second hop through this same
// nginx, where this filter keeps the body. It holds back the header too, until the body is whole.
const answerFile = (r, id) => state(r, `answers/${id}`);

function keepAnswer(r, data, flags) {
    if (![400, 404, 503].includes(r.status)) {
        r.sendBuffer(data, flags);
        return r.done();
    }
    if (data.length) fs.appendFileSync(answerFile(r, r.headersIn['Tandem-Request']), data);
    if (flags.last) r.sendBuffer('', flags);
}

function takeAnswer(r) {
    const file = answerFile(r, r.variables.id), text = read(file);
    if (text) fs.unlinkSync(file);
    return text;
}

// Only answers that a router gives before it involves a worker lead to another attempt.
function reconsider(r) {
    const v = r.variables, status = Number(v.upstream_status.slice(-3)), text = takeAnswer(r);
    let answer;
    try {
        answer = JSON.parse(text) || {};
    } catch (error) {
        answer = {};
    }
    const message = String((answer.error || answer).message), others = JSON.parse(v.others);
    // In Anthropic's shape, Dynamo leaves the cause out.
    const tooLong = (answer.details || {}).type === 'context_length' || (answer.type === 'error' && message === 'Invalid request');
    const longer = others.filter(each => each.context > Number(v.context));
    if (status === 400 && tooLong && longer.length) return attempt(r, longer);
    const absent = status === 404 && others.some(each => each.address);
    if (absent || status === UNREACHED || (status === 503 && message.includes('is not ready to serve'))) {
        return attempt(r, others);
    }
    r.return(status, text);
}

// Metrics

function firstByte(r, data, flags) {
    r.sendBuffer(data, flags);
    if (data.length) {
        r.variables.first_byte = r.variables.request_time;
        r.done();
    }
}

function observe(histogram, seconds) {
    const counts = histogram || {sum: 0, buckets: BUCKETS.map(() => 0).concat(0)};
    counts.sum += seconds;
    counts.buckets[BUCKETS.filter(bound => bound < seconds).length] += 1;
    return counts;
}

// Runs as the request is logged, however it ended.
function account(r) {
    const v = r.variables, status = Number(v.status);
    if (v.admitted === 'running') fs.writeFileSync(runningFile(r), String(Number(read(runningFile(r))) - 1));
    if (v.others && status === 499) takeAnswer(r);
    // Only names from the table become labels.
    const labels = ['tenant', 'model', 'deployment'].map(name => `${name}=${JSON.stringify(v[name])}`).join(',');
    const file = state(r, `series/${sha256(labels)}`), series = JSON.parse(read(file) || '{"codes":{}}');
    series.labels = labels;
    series.codes[status] = (series.codes[status] || 0) + 1;
    if (status === 200 && v.first_byte) {
        series.first_byte = observe(series.first_byte, Number(v.first_byte));
        series.request_duration = observe(series.request_duration, Number(v.request_time));
    }
    fs.writeFileSync(file, JSON.stringify(series));
    return '';
}

function metrics(r) {
    const all = fs.readdirSync(state(r, 'series')).map(name => JSON.parse(read(state(r, `series/${name}`))));
    const lines = [];
    const family = (name, type, help) => {
        lines.push(`# HELP tandem_endpoint_${name} ${help}`, `# TYPE tandem_endpoint_${name} ${type}`);
        return (suffix, labels, value) => lines.push(`tandem_endpoint_${name}${suffix}{${labels}} ${value}`);
    };
    const requests = family('requests_total', 'counter', 'Finished requests. Code 499: the client left before any answer.');
    all.forEach(series => Object.keys(series.codes).forEach(code => requests('', `${series.labels},code="${code}"`, series.codes[code])));
    const running = family('running_requests', 'gauge', 'Requests that were admitted and have not ended.');
    fs.readdirSync(state(r, 'running')).forEach(name => running('', `tenant="${name.replace('_', '')}"`, read(state(r, `running/${name}`))));
    [['first_byte', 'the first byte of the body'], ['request_duration', 'the end']].forEach(kind => {
        const sample = family(`${kind[0]}_seconds`, 'histogram', `Time to ${kind[1]} of a successful answer.`);
        all.filter(series => series[kind[0]]).forEach(series => {
            let total = 0;
            series[kind[0]].buckets.forEach((count, at) => sample('_bucket', `${series.labels},le="${BUCKETS[at] || '+Inf'}"`, total += count));
            sample('_sum', series.labels, series[kind[0]].sum);
            sample('_count', series.labels, total);
        });
    });
    r.return(200, `${lines.join('\n')}\n`);
}

// Runs at each handshake. nginx itself might read the certificate before a kubelet swaps the pair, and the key after.
function certificate(r) {
    const part = ending => read(`${r.variables.tls}/tls.${ending}`), file = state(r, 'tls.pem');
    const first = part('crt'), key = part('key'), second = part('crt');
    const pair = `${second}\n${first === second ? key : part('key')}`;
    if (read(file) !== pair) fs.writeFileSync(file, pair);
    return file;
}

function ready(r) {
    const tls = r.variables.tls, version = lookUp(index(r), 'version');
    r.return(!tls || (read(`${tls}/tls.crt`) && read(`${tls}/tls.key`)) ? 200 : 503, version);
}

export default {account, admit, certificate, firstByte, keepAnswer, metrics, ownError, ready, reconsider, route};
